/** Between the 16 bytes of a LOCKTAG, as probes read it, and the columns of `pg_locks`. */
import { driverOf } from '../family/drivers.js';
import type { Engine } from '../../../observation/types.js';
import type { LockRow } from './views.js';

const DEFAULT_METHOD = 1n;
const USER_METHOD = 2n;

const NO_IDS = {
  ...{ database: null, relation: null, page: null, tuple: null, virtualxid: null, transactionid: null },
  ...{ classid: null, objid: null, objsubid: null },
};

const pair = (low: number, high: number): bigint => BigInt(low >>> 0) | (BigInt(high >>> 0) << 32n);

export function relationKey(database: number, relation: number, type: number): [bigint, bigint] {
  return [pair(database, relation), (BigInt(type) << 48n) | (DEFAULT_METHOD << 56n)];
}

/** One 64-bit key, or two of 32 bits. */
export function advisoryKey(database: number, keys: bigint[], type: number): [bigint, bigint] {
  const halves = keys.length === 2 ? keys : [keys[0]! >> 32n, keys[0]!];
  const [high, low] = halves.map((half) => Number(BigInt.asUintN(32, half)));
  return [pair(database, high!), pair(low!, keys.length) | (BigInt(type) << 48n) | (USER_METHOD << 56n)];
}

/** The row that `pg_locks` would show for someone who waits for this lock. */
export function rowOfTag(locktype: string, key: [string, string], family: Engine['family']): LockRow {
  const [first, second] = key.map(BigInt) as [bigint, bigint];
  const low = (word: bigint): number => Number(BigInt.asUintN(32, word));
  const [one, two, three, four] = [low(first), low(first >> 32n), low(second), low(second >> 32n) & 0xffff];
  const relation = { database: one, relation: two };
  const columns: Record<string, Partial<LockRow>> = {
    relation,
    extend: relation,
    frozenid: { database: one },
    page: { ...relation, page: three },
    tuple: { ...relation, page: three, tuple: four },
    transactionid: { transactionid: String(one) },
    virtualxid: { virtualxid: `${one}/${two}` },
    spectoken: { transactionid: String(one), objid: two },
    'speculative token': { transactionid: String(one), objid: two },
    applytransaction: { database: one, objid: two, transactionid: String(three), objsubid: four },
    ...driverOf({ family }).probes?.lockColumns?.([one, two, three, four], family),
  };
  const ids = columns[locktype] ?? { database: one, classid: two, objid: three, objsubid: four };
  return { locktype, ...NO_IDS, virtualtransaction: '', pid: null, mode: '', granted: false, ...ids };
}
