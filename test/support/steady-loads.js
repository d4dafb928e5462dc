import { setTimeout as sleep } from 'node:timers/promises';
import { keepBusy } from '../../dist/samples/postgres-load.js';
import { createTable } from '../../dist/samples/postgres-locks.js';

const LOCKS = {
  row: [['begin', 'update t set v = v + 1 where id = 1'], 'commit'],
  table: [['begin', 'lock t'], 'commit'],
  advisory: [['begin', 'select pg_advisory_xact_lock(1)'], 'commit'],
  'session advisory': [['select pg_advisory_lock(1)'], 'select pg_advisory_unlock(1)'],
};

/** Clients that take turns on a lock. A holder idles, sleeps in a later statement, or does it all in one. */
export async function takeTurns(stage, { clients, turnMillis, lock, holder }) {
  await createTable(stage);
  const [take, release] = LOCKS[lock];
  const nap = `select pg_sleep(${turnMillis / 1000})`;
  await keepBusy(stage, clients, 'app', async (actor) => {
    if (holder === 'one statement') return actor.run([...take, nap, release].join('; '));
    await actor.run(...take);
    await (holder === 'idles' ? sleep(turnMillis) : actor.run(nap));
    await actor.run(release);
  });
}
