import { remember } from '../../collections.js';
import { cString, type ElfFile } from './elf.js';

/** One debugging information entry of DWARF 2 to 5, with the attributes that describe types. */
export interface DwarfEntry {
  unit: Unit;
  tag: number;
  hasChildren: boolean;
  /** Where its first child, or else its next sibling, starts. */
  end: number;
  name?: () => string;
  type?: () => DwarfEntry | null;
  sibling?: number;
  byteSize?: number;
  memberOffset?: number;
  constant?: number;
  encoding?: number;
  language?: number;
  stringOffsetsBase?: number;
  isDeclaration?: boolean;
}

interface Unit {
  start: number;
  firstEntry: number;
  end: number;
  version: number;
  offsetBytes: number;
  abbreviationsAt: number;
  dwarf: Dwarf;
}

interface Abbreviation {
  tag: number;
  hasChildren: boolean;
  attributes: { name: number; form: number; implicit: number }[];
}

const AT = {
  sibling: 0x01,
  name: 0x03,
  byteSize: 0x0b,
  language: 0x13,
  constValue: 0x1c,
  memberLocation: 0x38,
  declaration: 0x3c,
  encoding: 0x3e,
  type: 0x49,
  strOffsetsBase: 0x72,
};
const FORM = {
  addr: 0x01,
  block2: 0x03,
  block4: 0x04,
  string: 0x08,
  block: 0x09,
  block1: 0x0a,
  sdata: 0x0d,
  strp: 0x0e,
  refAddr: 0x10,
  indirect: 0x16,
  secOffset: 0x17,
  exprloc: 0x18,
  flagPresent: 0x19,
  refSup4: 0x1c,
  strpSup: 0x1d,
  data16: 0x1e,
  lineStrp: 0x1f,
  refSig8: 0x20,
  implicitConst: 0x21,
  refAlt: 0x1f20,
  strpAlt: 0x1f21,
};
/** The data, flag, ref, strx and addrx forms, by their width in bytes. */
const FIXED_WIDTH = new Map(
  Object.entries({
    1: [0x0b, 0x0c, 0x11, 0x25, 0x29],
    2: [0x05, 0x12, 0x26, 0x2a],
    3: [0x27, 0x2b],
    4: [0x06, 0x13, 0x1c, 0x28, 0x2c],
    8: [0x01, 0x07, 0x14, 0x20, 0x24],
  }).flatMap(([width, forms]) => forms.map((form) => [form, Number(width)] as const)),
);
/** udata, ref_udata, strx, addrx, loclistx and rnglistx. */
const VARIABLE_WIDTH = new Set([0x0f, 0x15, 0x1a, 0x1b, 0x22, 0x23]);
const SECTION_OFFSETS = new Set([
  FORM.strp,
  FORM.secOffset,
  FORM.strpSup,
  FORM.lineStrp,
  FORM.refAlt,
  FORM.strpAlt,
]);
const OP_PLUS_UCONST = 0x23;
const TYPE_UNITS = [2, 6];
const SKELETON_UNITS = [4, 5];

class Cursor {
  constructor(
    readonly bytes: Buffer,
    public at: number,
  ) {}

  fixed(width: number): number {
    const value =
      width === 8 ? Number(this.bytes.readBigUInt64LE(this.at)) : this.bytes.readUIntLE(this.at, width);
    this.at += width;
    return value;
  }

  leb(signed = false): number {
    for (let value = 0, scale = 1; scale <= 2 ** 126;) {
      const byte = this.bytes.readUInt8(this.at++);
      value += (byte & 0x7f) * scale;
      scale *= 128;
      if (byte < 0x80) return signed && byte & 0x40 ? value - scale : value;
    }
    throw new Error('overlong number in DWARF');
  }

  /** Skips a block. Returns its operand if it is the DWARF 2 way to write a member's offset. */
  block(length: number): number {
    const start = this.at;
    this.at += length;
    return length > 1 && length < 7 && this.bytes[start] === OP_PLUS_UCONST && this.bytes[this.at - 1]! < 0x80
      ? new Cursor(this.bytes, start + 1).leb()
      : NaN;
  }
}

export class Dwarf {
  private readonly info: Buffer;
  private readonly sections = new Map<string, Buffer>();
  private readonly abbreviations = new Map<number, Map<number, Abbreviation>>();
  private readonly units: Unit[] = [];

  /** `shared` is the file that dwz moved common types and strings to. */
  constructor(
    private readonly elf: ElfFile,
    private readonly shared?: Dwarf,
  ) {
    this.info = elf.section('.debug_info');
    for (let start = 0; start < this.info.length;) {
      const unit = this.readUnit(start);
      this.units.push(unit);
      start = unit.end;
    }
  }

  /** The root entry of each unit, in this file and then in the shared one. */
  *roots(): Generator<DwarfEntry> {
    for (const unit of this.units) {
      const root = this.entryAt(unit, unit.firstEntry);
      if (root) yield root;
    }
    if (this.shared) yield* this.shared.roots();
  }

  static *children(parent: DwarfEntry): Generator<DwarfEntry> {
    const { unit } = parent;
    let at = parent.end;
    for (let depth = parent.hasChildren ? 1 : 0; depth > 0 && at < unit.end;) {
      const entry = unit.dwarf.entryAt(unit, at);
      if (!entry) {
        at += 1;
        depth -= 1;
        continue;
      }
      if (depth === 1) yield entry;
      const { sibling } = entry;
      const canSkip = sibling !== undefined && sibling >= entry.end;
      at = canSkip ? sibling : entry.end;
      if (entry.hasChildren && !canSkip) depth += 1;
    }
  }

  private section(name: string): Buffer {
    return remember(this.sections, name, () => this.elf.section(name));
  }

  private readUnit(start: number): Unit {
    const cursor = new Cursor(this.info, start);
    const shortLength = cursor.fixed(4);
    const offsetBytes = shortLength === 0xffffffff ? 8 : 4;
    const length = offsetBytes === 8 ? cursor.fixed(8) : shortLength;
    const end = cursor.at + length;
    const version = cursor.fixed(2);
    if (version < 2 || version > 5 || end > this.info.length) throw new Error('unreadable DWARF unit');
    const kind = version === 5 ? cursor.fixed(2) & 0xff : 0;
    const abbreviationsAt = cursor.fixed(offsetBytes);
    const rest =
      version < 5 ? 1 : TYPE_UNITS.includes(kind) ? 8 + offsetBytes : SKELETON_UNITS.includes(kind) ? 8 : 0;
    return { start, firstEntry: cursor.at + rest, end, version, offsetBytes, abbreviationsAt, dwarf: this };
  }

  private readAbbreviations(offset: number): Map<number, Abbreviation> {
    const cursor = new Cursor(this.section('.debug_abbrev'), offset);
    const table = new Map<number, Abbreviation>();
    for (let code = cursor.leb(); code !== 0; code = cursor.leb()) {
      const [tag, hasChildren] = [cursor.leb(), cursor.fixed(1) !== 0];
      const attributes: Abbreviation['attributes'] = [];
      for (;;) {
        const [name, form] = [cursor.leb(), cursor.leb()];
        if (name === 0) break;
        attributes.push({ name, form, implicit: form === FORM.implicitConst ? cursor.leb(true) : 0 });
      }
      table.set(code, { tag, hasChildren, attributes });
    }
    return table;
  }

  /** Null for the marker that ends a list of children. */
  private entryAt(unit: Unit, offset: number): DwarfEntry | null {
    const cursor = new Cursor(this.info, offset);
    const code = cursor.leb();
    if (code === 0) return null;
    const table = remember(this.abbreviations, unit.abbreviationsAt, () =>
      this.readAbbreviations(unit.abbreviationsAt),
    );
    const abbreviation = table.get(code);
    if (!abbreviation) throw new Error('unknown DWARF abbreviation');
    const entry: DwarfEntry = { unit, tag: abbreviation.tag, hasChildren: abbreviation.hasChildren, end: 0 };
    for (const attribute of abbreviation.attributes) {
      const form = attribute.form === FORM.indirect ? cursor.leb() : attribute.form;
      const value = form === FORM.implicitConst ? attribute.implicit : readValue(cursor, form, unit);
      if (attribute.name === AT.name) entry.name = () => this.string(unit, form, value);
      else if (attribute.name === AT.type) entry.type = () => this.referenced(unit, form, value);
      else if (attribute.name === AT.sibling)
        entry.sibling = form === FORM.refAddr ? value : unit.start + value;
      else if (attribute.name === AT.byteSize) entry.byteSize = value;
      else if (attribute.name === AT.memberLocation) entry.memberOffset = value;
      else if (attribute.name === AT.constValue) entry.constant = value;
      else if (attribute.name === AT.encoding) entry.encoding = value;
      else if (attribute.name === AT.language) entry.language = value;
      else if (attribute.name === AT.strOffsetsBase) entry.stringOffsetsBase = value;
      else if (attribute.name === AT.declaration) entry.isDeclaration = value !== 0;
    }
    entry.end = cursor.at;
    return entry;
  }

  private string(unit: Unit, form: number, value: number): string {
    if (form === FORM.string) return cString(this.info, value);
    if (form === FORM.strp) return cString(this.section('.debug_str'), value);
    if (form === FORM.lineStrp) return cString(this.section('.debug_line_str'), value);
    if (form === FORM.strpAlt || form === FORM.strpSup)
      return cString(this.sharedFile().section('.debug_str'), value);
    const base = this.entryAt(unit, unit.firstEntry)?.stringOffsetsBase ?? 0;
    const index = new Cursor(this.section('.debug_str_offsets'), base + value * unit.offsetBytes);
    return cString(this.section('.debug_str'), index.fixed(unit.offsetBytes));
  }

  private referenced(unit: Unit, form: number, value: number): DwarfEntry | null {
    if (form === FORM.refSig8) throw new Error('DWARF type units are not supported');
    if (form === FORM.refAlt || form === FORM.refSup4) return this.sharedFile().entryAnywhere(value);
    return form === FORM.refAddr ? this.entryAnywhere(value) : this.entryAt(unit, unit.start + value);
  }

  private entryAnywhere(offset: number): DwarfEntry | null {
    const unit = this.units.find((candidate) => offset < candidate.end);
    return unit ? this.entryAt(unit, offset) : null;
  }

  private sharedFile(): Dwarf {
    if (!this.shared) throw new Error('the shared debug file that .gnu_debugaltlink names is missing');
    return this.shared;
  }
}

/** For an inline string, its position. */
function readValue(cursor: Cursor, form: number, unit: Unit): number {
  const width = FIXED_WIDTH.get(form);
  if (width) return cursor.fixed(width);
  if (SECTION_OFFSETS.has(form)) return cursor.fixed(unit.offsetBytes);
  if (VARIABLE_WIDTH.has(form)) return cursor.leb();
  switch (form) {
    case FORM.flagPresent:
      return 1;
    case FORM.sdata:
      return cursor.leb(true);
    case FORM.refAddr:
      return cursor.fixed(unit.version === 2 ? 8 : unit.offsetBytes);
    case FORM.block:
    case FORM.exprloc:
      return cursor.block(cursor.leb());
    case FORM.block1:
      return cursor.block(cursor.fixed(1));
    case FORM.block2:
      return cursor.block(cursor.fixed(2));
    case FORM.block4:
      return cursor.block(cursor.fixed(4));
    case FORM.data16:
      return cursor.block(16);
    case FORM.string: {
      const start = cursor.at;
      cursor.at = cursor.bytes.indexOf(0, start) + 1;
      if (cursor.at === 0) throw new Error('unterminated string');
      return start;
    }
    default:
      throw new Error(`unknown DWARF form ${form}`);
  }
}
