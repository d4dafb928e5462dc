import type { Inspector, Struct } from '../../../host/binary/program.js';
import { bounded, TornRead } from '../../../host/proc/memory.js';
import { decodeText } from '../sql/encoding.js';
import { listItems } from './nodes.js';

const MAX_CACHED_RELATIONS = 1 << 20;
const POINTER_BYTES = 8;

const quoted = (name: string): string =>
  /^[a-z_][a-z_\d]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`;

/** Names from the backend's own cache, which needs no lock and knows its temporary and uncommitted tables. */
export class Relations {
  private readonly entries: number[];
  private readonly encoding: string;
  private readonly cached: Map<number, number>;
  private readonly aliases = new Map<number, string>();

  constructor(
    private readonly inspector: Inspector,
    statement: Struct,
  ) {
    this.entries = listItems(inspector, statement.get('rtable'));
    const encoding = inspector.struct('pg_enc2name', inspector.pointer('DatabaseEncoding'));
    this.encoding = inspector.memory.string(encoding.get('name')).toString();
    this.cached = cachedRelations(inspector);
  }

  text = (address: number, limit?: number): string =>
    decodeText(this.inspector.memory.string(address, limit), this.encoding);

  name = (oid: number): string => quoted(this.cachedName(oid) ?? `oid ${oid}`);

  /** Gives each entry of the range table that the plan uses a name of its own, as EXPLAIN does. */
  assignAliases(used: Iterable<number>): void {
    const repeats = new Map<string, number>();
    for (const index of [...new Set(used)].sort((a, b) => a - b)) {
      const entry = this.entry(index);
      const given = (field: string): string =>
        this.text(this.inspector.struct('Alias', entry.get(field)).get('aliasname'));
      const wanted = entry.get('alias') ? given('alias') : (this.objectOf(entry) ?? given('eref'));
      let alias = wanted;
      for (let count = repeats.get(wanted); count !== undefined && repeats.has(alias);) {
        repeats.set(wanted, ++count);
        alias = `${wanted}_${count}`;
      }
      repeats.set(alias, 0);
      this.aliases.set(index, alias);
    }
  }

  /** ` on table alias`, for an entry of the range table. A subquery has only its alias, even if it was a CTE. */
  target(index: number, isSubquery: boolean): string {
    const object = isSubquery ? undefined : this.objectOf(this.entry(index));
    const alias = this.aliases.get(index)!;
    return ` on ${object === undefined || object === alias ? '' : `${quoted(object)} `}${quoted(alias)}`;
  }

  private entry(index: number): Struct {
    const address = this.entries[index - 1];
    if (address === undefined) throw new TornRead('no such range table entry');
    return this.inspector.struct('RangeTblEntry', address);
  }

  private objectOf(entry: Struct): string | undefined {
    const [kind, oid] = [entry.get('rtekind'), entry.get('relid')];
    if (this.inspector.is(kind, 'RTE_RELATION')) return this.cachedName(oid) ?? `oid ${oid}`;
    return this.inspector.is(kind, 'RTE_CTE') && entry.get('ctename')
      ? this.text(entry.get('ctename'))
      : undefined;
  }

  private cachedName(oid: number): string | undefined {
    const address = this.cached.get(oid);
    if (address === undefined) return undefined;
    const relation = this.inspector.struct('RelationData', address);
    if (relation.get('rd_id') !== oid) throw new TornRead('the relation has left the cache');
    return this.text(relation.get('rd_rel') + this.inspector.offsetOf('FormData_pg_class', 'relname'));
  }
}

/** The address of each cached relation, by its oid. The cache is a hash table whose buckets come in segments. */
function cachedRelations(inspector: Inspector): Map<number, number> {
  const { memory } = inspector;
  const table = inspector.struct('HTAB', inspector.pointer('RelationIdCache'));
  const buckets = bounded(
    inspector.struct('HASHHDR', table.get('hctl')).get('max_bucket') + 1,
    MAX_CACHED_RELATIONS,
  );
  // Newer releases have made the size of a segment a constant.
  const perSegment = table.has('ssize') ? table.get('ssize') : 256;
  if (perSegment <= 0) throw new TornRead('empty segments');
  const relations = new Map<number, number>();
  let seen = 0;
  for (let first = 0; first < buckets; first += perSegment) {
    const segment = memory.pointer(table.get('dir') + (first / perSegment) * POINTER_BYTES);
    const heads = memory.bytes(segment, Math.min(perSegment, buckets - first) * POINTER_BYTES);
    for (let at = 0; at < heads.length; at += POINTER_BYTES) {
      for (let link = Number(heads.readBigUInt64LE(at)); link !== 0; bounded(++seen, MAX_CACHED_RELATIONS)) {
        const entry = inspector.struct('RelIdCacheEnt', link + inspector.sizeOf('HASHELEMENT'));
        relations.set(entry.get('reloid'), entry.get('reldesc'));
        link = inspector.struct('HASHELEMENT', link).get('link');
      }
    }
  }
  return relations;
}
