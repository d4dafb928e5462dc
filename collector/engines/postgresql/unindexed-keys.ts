import { distinct } from '../../../agent/collections.js';
import { lockObjectOf } from '../../../agent/engines/postgresql/sql/lock-object.js';
import type { Dependency } from '../../../agent/observation/types.js';
import { locksOf } from '../../graph/claims.js';
import { isFrozen, type Process, type Slowness } from '../../graph/node.js';
import { reachable } from '../../graph/reduce.js';
import { listOf } from '../../text/words.js';
import { dependenciesAround } from './locks.js';
import { isAmong, requoted } from './sql/identifiers.js';
import { statementsOfSession, writesIn, type Write } from './sql/trees.js';

const KEYS_NAMED = 3;

/** For each row that a statement deletes, a foreign key with no index makes it read the whole table that refers to it. */
export function slownessOf(session: Process): Slowness | undefined {
  const { state, waitEvent } = session.backend;
  const mayBeScanning =
    state === 'active' &&
    !session.wait &&
    !isFrozen(session) &&
    /^(IO|LWLock)$/.test(waitEvent?.type ?? 'IO');
  const dependencies = mayBeScanning ? dependenciesAround(session) : [];
  if (!dependencies.some(({ traits }) => traits.includes('unindexed'))) return undefined;

  // It locks the table that refers to its own when it first checks the key.
  const held = new Set(
    locksOf(session)
      .filter(({ mode }) => /^Row(Share|Exclusive)Lock$/.test(mode))
      .map((lock) => lockObjectOf(lock).ids.relation),
  );
  const keys = dependencies.filter(({ kind, from }) => kind === 'foreign key' && held.has(from?.oid));
  const writes = statementsOfSession(session).flatMap(({ tree }) => writesIn(tree));
  const keysTo = (event: Write['event']): Dependency[] =>
    keys.filter(
      ({ to }) => to && writes.some((write) => write.event === event && isAmong(to.name, [write.relation])),
    );
  const ofDeletes = reachable(keysTo('delete'), ({ from, traits }) =>
    keys.filter(({ to }) => traits.includes('cascades') && to?.oid === from?.oid),
  );
  // A table's lock on itself does not show that an update has changed the key.
  const ofUpdates = keysTo('update').filter(
    ({ from, to }) =>
      from?.oid !== to?.oid && !writes.some(({ relation }) => from && isAmong(from.name, [relation])),
  );
  const [key, ...others] = distinct([...ofDeletes, ...ofUpdates]).filter(({ traits }) =>
    traits.includes('unindexed'),
  );
  if (!key?.from || !key.to) return undefined;

  const all = [key, ...others].slice(0, KEYS_NAMED);
  const also =
    others.length > 0
      ? ` The same goes for ${listOf(distinct(others.map(({ name, from }) => `${name} of ${from?.name}`)), 2)}.`
      : '';
  return {
    cause: `For each ${ofDeletes.has(key) ? 'row that it deletes from' : 'key that it changes in'} ${key.to.name}, ${session.label} reads all of ${key.from.name}, because the foreign key ${key.name} has no index.${also}`,
    measure: {
      text: `Index the foreign key${others.length > 0 ? 's' : ` ${key.name}`}`,
      sql: distinct(
        all.map(
          ({ from, columns }) =>
            `CREATE INDEX CONCURRENTLY ON ${requoted(from?.name ?? '')} (${columns.map(requoted).join(', ')})`,
        ),
      ),
    },
  };
}
