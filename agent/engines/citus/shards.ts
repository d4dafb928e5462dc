import { distinct } from '../../collections.js';
import type { Instance, Lock } from '../../observation/types.js';
import type { ClientConnection } from '../postgresql/connect/open.js';
import { lockObjectOf, withRelationNamed, type LockObject } from '../postgresql/sql/lock-object.js';
import { select } from '../postgresql/sql/session.js';

const NAME_LIFETIME_MILLIS = 30_000;

/** A shard, and each of its indexes, has its id at the end of its name. */
const SHARD_ID = /_(\d{1,18})("?)$/;
/** Citus's own locks show as advisory ones, with `objsubid` values that no application can use. */
const [SHARD_METADATA, SHARD_DATA, COLOCATED_METADATA] = [4, 5, 8];

const isOwnLock = ({ kind, ids: { objsubid = 0 } }: LockObject): boolean =>
  kind === 'advisory' && [SHARD_METADATA, SHARD_DATA, COLOCATED_METADATA].includes(objsubid);

function shardIdIn(object: LockObject): string | undefined {
  const {
    relation,
    ids: { classid = 0, objid = 0, objsubid },
  } = object;
  if (relation && /table|index/.test(relation.kind)) return SHARD_ID.exec(relation.name)?.[1];
  return isOwnLock(object) && objsubid !== COLOCATED_METADATA
    ? String(BigInt.asIntN(64, (BigInt(classid) << 32n) | BigInt(objid)))
    : undefined;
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
    const ids = distinct(locks.flatMap((lock) => shardIdIn(lockObjectOf(lock)) ?? [])).filter(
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
    const object = lockObjectOf(lock);
    const { ids, relation } = object;
    const shard = shardIdIn(object);
    const table = shard && this.tables.get(shard);
    if (isOwnLock(object)) {
      const what = table
        ? `table ${table}`
        : shard
          ? `shard ${shard}`
          : `shards of colocation group ${ids.objid}`;
      const isPlacement = ids.objsubid !== SHARD_DATA;
      // Unlike an application's advisory lock, it always ends with its transaction.
      lock.type = 'shard';
      lock.object = `${isPlacement ? 'the placement of' : 'writes to'} ${what}`;
    } else if (table && relation) {
      // Citus shortens a long name to make room for the id.
      lock.object = withRelationNamed(
        lock,
        relation.kind === 'index' ? relation.name.replace(SHARD_ID, '$2') : table,
      );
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
