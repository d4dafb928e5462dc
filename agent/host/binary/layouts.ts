import { Dwarf, type DwarfEntry } from './dwarf.js';

export interface Field {
  offset: number;
  size: number;
  signed: boolean;
}

export interface StructLayout {
  size: number;
  /** Members of embedded structs have dotted names: `sndQueue.length`. */
  fields: Record<string, Field>;
}

export interface Layouts {
  structs: Record<string, StructLayout>;
  constants: Record<string, number>;
}

const TAG = { enumeration: 0x04, member: 0x0d, pointer: 0x0f, struct: 0x13, typedef: 0x16, union: 0x17 };
/** typedef, const, volatile, restrict and _Atomic. */
const ALIASES = [TAG.typedef, 0x26, 0x35, 0x37, 0x47];
const SIGNED_ENCODINGS = [0x05, 0x06];
const C_PLUS_PLUS = [0x04, 0x19, 0x1a, 0x21, 0x2a, 0x2b];
const MAX_NESTING = 4;
const MAX_ALIASES = 32;
const MAX_FIELDS = 10_000;

/** Finds structs, by tag or typedef name, and enumeration constants. What is absent is left out. */
export function readLayouts(dwarf: Dwarf, structs: readonly string[], constants: readonly string[]): Layouts {
  const layouts: Layouts = { structs: {}, constants: {} };
  const missingStructs = new Set(structs);
  const missingConstants = new Set(constants);
  for (const root of dwarf.roots()) {
    if (missingStructs.size + missingConstants.size === 0) break;
    // Most of a packaged Greenplum's DWARF is its C++ optimizer, which has none of these types.
    if (C_PLUS_PLUS.includes(root.language ?? 0)) continue;
    for (const entry of Dwarf.children(root)) {
      if (entry.tag === TAG.enumeration && missingConstants.size > 0) {
        for (const { name, constant } of Dwarf.children(entry)) {
          if (name && constant !== undefined && missingConstants.delete(name()))
            layouts.constants[name()] = constant;
        }
      } else if (
        (entry.tag === TAG.struct || entry.tag === TAG.typedef) &&
        entry.name &&
        missingStructs.has(entry.name())
      ) {
        const struct = withoutAliases(entry);
        if (!struct?.byteSize || struct.isDeclaration || !isComposite(struct)) continue;
        const fields: [string, Field][] = [];
        collectFields(struct, '', 0, 0, fields);
        layouts.structs[entry.name()] = { size: struct.byteSize, fields: Object.fromEntries(fields) };
        missingStructs.delete(entry.name());
      }
    }
  }
  return layouts;
}

const isComposite = (type: DwarfEntry): boolean => type.tag === TAG.struct || type.tag === TAG.union;

function withoutAliases(start: DwarfEntry | null | undefined): DwarfEntry | null {
  let type = start;
  for (let hops = 0; type && hops < MAX_ALIASES; hops++) {
    if (!ALIASES.includes(type.tag)) return type;
    type = type.type?.();
  }
  return null;
}

function collectFields(
  struct: DwarfEntry,
  prefix: string,
  base: number,
  depth: number,
  fields: [string, Field][],
): void {
  for (const member of Dwarf.children(struct)) {
    const type = member.tag === TAG.member && withoutAliases(member.type?.());
    const offset = base + (member.memberOffset ?? (struct.tag === TAG.union ? 0 : NaN));
    if (!type || Number.isNaN(offset)) continue;
    if (fields.length >= MAX_FIELDS) throw new Error('a struct has too many members');
    const name = member.name?.();
    const size = type.tag === TAG.pointer ? 8 : (type.byteSize ?? 0);
    fields.push([
      prefix + (name ?? ''),
      { offset, size, signed: SIGNED_ENCODINGS.includes(type.encoding ?? 0) },
    ]);
    if (isComposite(type) && depth < MAX_NESTING) {
      collectFields(type, name ? `${prefix}${name}.` : prefix, offset, depth + 1, fields);
    }
  }
}
