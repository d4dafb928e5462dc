import { distinct } from '../../collections.js';
import type { ClientConnection } from '../postgresql/connect/open.js';
import type { Instance, Lock } from '../../observation/types.js';
import { groupsOf } from '../../patterns.js';
import { select } from '../postgresql/sql/session.js';

const NAME_LIFETIME_MILLIS = 30_000;

/** A shard, and each of its indexes, has its id at the end of its name. */
const SHARD_RELATION = /^(.*?\b)(table|index) (.+)_(\d{1,18})("?)$/s;
/** Citus's own locks show as advisory ones, with `objsubid` values that no application can use. */
const OWN_LOCK = /^advisory\/.*\/(\d+)\/(\d+)\/([458])$/;
const [SHARD_METADATA, COLOCATED_METADATA] = ['4', '8'];

function shardIdIn({ tag, object }: Lock): string | undefined {
  const own = groupsOf(3, OWN_LOCK, tag);
  if (!own) return SHARD_RELATION.exec(object)?.[4];
  const [high, low, kind] = own;
  return kind === COLOCATED_METADATA
    ? undefined
    : String(BigInt.asIntN(64, (BigInt(high) << 32n) | BigInt(low)));
}

/** Names the locks on shards by their distributed tables, which is how users know them. */
export class ShardNames {
  /** Null for a number that is no shard's id. */
  private tables = new Map<string, string | null>();
  private readAt = -Infinity;

  /** Asks only about the shards that are locked: a cluster may have a million. */
  async learn(
    locks: Lock[],
    inMetadata: (work: (connection: ClientConnection) => Promise<void>) => Promise<void>,
  ): Promise<void> {
    const isFresh = performance.now() - this.readAt < NAME_LIFETIME_MILLIS;
    const ids = distinct(locks.flatMap((lock) => shardIdIn(lock) ?? [])).filter(
      (id) => !isFresh || !this.tables.has(id),
    );
    if (ids.length === 0) return;
    await inMetadata(async (connection) => {
      const [, rows] = await select<[object, { id: string; name: string }]>(
        connection,
        "set local client_encoding = 'UTF8'",
        `select shardid as id, logicalrelid::text as name from pg_dist_shard where shardid = any ('{${ids.join()}}')`,
      );
      if (!isFresh) [this.tables, this.readAt] = [new Map<string, string | null>(), performance.now()];
      for (const id of ids) this.tables.set(id, null);
      for (const { id, name } of rows) this.tables.set(id, name);
    });
  }

  rename(lock: Lock): void {
    const shard = shardIdIn(lock);
    const table = shard && this.tables.get(shard);
    const [, , low, kind] = OWN_LOCK.exec(lock.tag) ?? [];
    const relation = groupsOf(5, SHARD_RELATION, lock.object);
    if (kind) {
      const what = table ? `table ${table}` : shard ? `shard ${shard}` : `shards of colocation group ${low}`;
      const isPlacement = kind === SHARD_METADATA || kind === COLOCATED_METADATA;
      // Unlike an application's advisory lock, it always ends with its transaction.
      lock.type = 'shard';
      lock.object = `${isPlacement ? 'the placement of' : 'writes to'} ${what}`;
    } else if (table && relation) {
      const [part, type, stem, , quote] = relation;
      // Citus shortens a long name to make room for the id.
      lock.object = `${part}${type} ${type === 'table' ? table : stem + quote}`;
    }
    if (table) lock.shard = shard;
  }
}

/** Shard ids mean something in one database only. */
export function locksIn(database: string, { backends, prepared, locks }: Instance): Lock[] {
  const owners = new Set<number | string | null>([
    ...backends.filter((backend) => backend.database === database).map(({ pid }) => pid),
    ...prepared.filter((one) => one.database === database).map(({ transaction }) => transaction),
  ]);
  return locks.filter(({ pid, transaction }) => owners.has(pid ?? transaction));
}
