import type { ElfFile } from './elf.js';

const ARM_BRANCH_WITH_LINK = 0b100101;
const X86_CALL = 0xe8;

/** For each function, the addresses that direct calls to it return to. One that was inlined everywhere has none. */
export function returnAddresses(
  elf: ElfFile,
  functions: number[],
  architecture: string = process.arch,
): Map<number, number[]> {
  const found = new Map(functions.map((address): [number, number[]] => [address, []]));
  const code = elf.section('.text');
  const start = elf.addressOf('.text');
  if (architecture === 'arm64') {
    for (let at = 0; at + 4 <= code.length; at += 4) {
      if (code.readUInt8(at + 3) >> 2 === ARM_BRANCH_WITH_LINK)
        found.get(start + at + ((code.readInt32LE(at) << 6) >> 4))?.push(start + at + 4);
    }
  } else {
    for (let at = -1; (at = code.indexOf(X86_CALL, at + 1)) >= 0 && at + 5 <= code.length;)
      found.get(start + at + 5 + code.readInt32LE(at + 1))?.push(start + at + 5);
  }
  return found;
}
