/** The relations that were there before a script, and what the server says of the locks and the work on them. */
import type pg from 'pg';
import { conflicts } from '../../collector/engines/postgresql/lock-modes.js';
import type { TakenLock } from '../../collector/rehearsal/outcome.js';

export interface Relation {
  oid: number;
  /** With its schema, and quoted. */
  name: string;
  kind: keyof typeof NOUNS;
  /** For an index, its table. Otherwise its own oid. */
  table: number;
}

export interface RelationLock {
  relation: Relation;
  mode: string;
}

/** What a session can see of one relation, inside its transaction. */
export interface Usage {
  oid: number;
  file: number | null;
  scans: number;
}

const NOUNS = {
  r: 'table',
  p: 'table',
  f: 'foreign table',
  v: 'view',
  m: 'materialized view',
  S: 'sequence',
  i: 'index',
  I: 'index',
};

export const USAGE = `select oid, pg_catalog.pg_relation_filenode(oid) as file, pg_catalog.pg_stat_get_xact_numscans(oid)::int as scans
  from pg_catalog.unnest($1::oid[]) oid`;

export class Relations {
  private constructor(
    private readonly admin: pg.Client,
    private readonly byOid: Map<number, Relation>,
  ) {}

  static async read(admin: pg.Client): Promise<Relations> {
    const { rows } = await admin.query<Relation>(
      `select c.oid, format('%I.%I', nspname, relname) as name, relkind as kind, coalesce(indrelid, c.oid) as table
        from pg_class c join pg_namespace n on n.oid = relnamespace left join pg_index on indexrelid = c.oid
        where c.oid >= 16384 and nspname <> 'pg_toast' and relkind::text = any ($1)`,
      [Object.keys(NOUNS)],
    );
    return new Relations(admin, new Map(rows.map((relation) => [relation.oid, relation])));
  }

  get all(): Relation[] {
    return [...this.byOid.values()];
  }

  tableOf({ oid }: { oid: number }): Relation {
    return this.byOid.get(this.byOid.get(oid)!.table)!;
  }

  /** Those that it has or waits for. */
  async locksOf(pid: number): Promise<RelationLock[]> {
    const { rows } = await this.admin.query<{ relation: number; mode: string }>(
      "select relation, mode from pg_locks where pid = $1 and locktype = 'relation' and mode <> 'SIReadLock' order by 1",
      [pid],
    );
    return rows.flatMap(({ relation: oid, mode }) => {
      const relation = this.byOid.get(oid);
      return relation ? { relation, mode } : [];
    });
  }

  objectOf(relation: Relation): string {
    const own = `${NOUNS[relation.kind]} ${relation.name}`;
    return relation.table === relation.oid ? own : `${own} of ${this.tableOf(relation).name}`;
  }
}

/** Every statement on a table locks all of its indexes too. Nobody writes to a materialized view. */
export function whatStops({ relation, mode }: RelationLock): TakenLock['stops'] {
  if (conflicts(mode, 'AccessShareLock')) return 'reads and writes';
  return conflicts(mode, 'RowExclusiveLock') && relation.kind !== 'm' ? 'writes' : null;
}
