import { basename } from 'node:path';
import { bounded, TornRead, type ProcessMemory } from '../proc/memory.js';
import { readProc, readProcLink } from '../proc/process.js';
import { readDebugInfo, type DebugInfo, type Wanted } from './debug-info.js';
import type { StructLayout } from './layouts.js';

/** The binary lacks a symbol, struct or field that the reader needs. */
export class MissingDebugInfo extends Error {}

/** A program as it is loaded: `variables` holds real addresses, which forked children share. */
export type Program = DebugInfo;

const MAX_ARRAY_BYTES = 1 << 28;

/** `cache` saves reading a binary again for each postmaster that runs it. */
export function loadProgram(
  pid: number,
  libraries: string[],
  wanted: Wanted,
  cache: Map<string, DebugInfo>,
): Program {
  const executable = readProcLink(`${pid}/exe`);
  const program: Program = { variables: {}, structs: {}, constants: {} };
  for (const [, start, inode, path] of (readProc(`${pid}/maps`) ?? '').matchAll(
    /^(\w+)-\w+ \S+ 0+ (\S+ \d+) +(\/.*)$/gm,
  )) {
    if (path !== executable && !libraries.includes(basename(path!))) continue;
    // /proc/PID/exe is still the running binary after an upgrade has replaced the file.
    const file = path === executable ? `/proc/${pid}/exe` : `/proc/${pid}/root${path}`;
    const info = cache.get(inode!) ?? readDebugInfo(file, path!.replace(/ \(deleted\)$/, ''), wanted);
    cache.set(inode!, info);
    for (const [name, offset] of Object.entries(info.variables))
      program.variables[name] ??= parseInt(start!, 16) + offset;
    Object.assign(program.structs, info.structs);
    Object.assign(program.constants, info.constants);
  }
  return program;
}

function required<T>(table: Record<string, T>, name: string, owner = ''): T {
  const value = table[name];
  if (value === undefined) throw new MissingDebugInfo(owner + name);
  return value;
}

/** A copy of one struct, read by field name. */
export class Struct {
  constructor(
    private readonly type: string,
    private readonly layout: StructLayout,
    private readonly bytes: Buffer,
    readonly address: number,
  ) {}

  has(name: string): boolean {
    return this.layout.fields[name] !== undefined;
  }

  /** An integer, boolean, enumeration or pointer. */
  get(name: string): number {
    const { offset, size, signed } = required(this.layout.fields, name, `${this.type}.`);
    if (size === 8)
      return Number(signed ? this.bytes.readBigInt64LE(offset) : this.bytes.readBigUInt64LE(offset));
    return signed ? this.bytes.readIntLE(offset, size) : this.bytes.readUIntLE(offset, size);
  }
}

/** Typed reads from one process. Every walk has a limit, because the process keeps running. */
export class Inspector {
  constructor(
    readonly memory: ProcessMemory,
    private readonly program: Program,
  ) {}

  address = (variable: string): number => required(this.program.variables, variable);
  constant = (name: string): number => required(this.program.constants, name);
  is = (value: number, constant: string): boolean => value === this.program.constants[constant];
  int = (variable: string): number => this.memory.int32(this.address(variable));
  pointer = (variable: string): number => this.memory.pointer(this.address(variable));
  hasField = (type: string, name: string): boolean => this.program.structs[type]?.fields[name] !== undefined;
  sizeOf = (type: string): number => this.layout(type).size;
  offsetOf = (type: string, name: string): number =>
    required(this.layout(type).fields, name, `${type}.`).offset;

  struct(type: string, address: number): Struct {
    return this.array(type, address, 1, 1)[0]!;
  }

  array(type: string, address: number, count: number, limit: number): Struct[] {
    if (bounded(count, limit) === 0) return [];
    const layout = this.layout(type);
    const bytes = this.memory.bytes(address, bounded(layout.size * count, MAX_ARRAY_BYTES));
    return Array.from({ length: count }, (_, index) => {
      const offset = index * layout.size;
      return new Struct(type, layout, bytes.subarray(offset, offset + layout.size), address + offset);
    });
  }

  /** Follows `next` pointers until null. */
  chain(type: string, head: number, limit: number): Struct[] {
    const items: Struct[] = [];
    for (let address = head; address !== 0; address = items.at(-1)!.get('next')) {
      if (items.length === limit) throw new TornRead('endless list');
      items.push(this.struct(type, address));
    }
    return items;
  }

  private layout(type: string): StructLayout {
    return required(this.program.structs, type, 'struct ');
  }
}
