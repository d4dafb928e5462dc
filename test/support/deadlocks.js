import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Two sessions take two rows in opposite orders, `times` times. Returns how many 40P01 errors they got.
 * `lead` gives the time between the first wait and the second, and `isFresh` whether a round has new connections.
 */
export async function deadlockLoad(
  stage,
  { times, timeout, rows = [1, 2], lead = () => 0, isFresh = () => false },
) {
  const connect = async (application_name) => {
    const client = await stage.server.connect({ database: stage.database, application_name });
    await client.query(`set deadlock_timeout = '${timeout}'`);
    return client;
  };
  const update = (id) => `update accounts set note = 'x' where id = ${id}`;
  let [pair, errors] = [[], 0];
  for (let round = 0; round < times; round++) {
    if (round === 0 || isFresh()) {
      await Promise.all(pair.map((client) => client.end()));
      pair = await Promise.all(['transfer', 'refund'].map(connect));
    }
    await Promise.all(pair.map((client, side) => client.query(`begin; ${update(rows[side])}`)));
    const millis = lead();
    await Promise.all(
      pair.map(async (client, side) => {
        await sleep(side * millis);
        await client.query(update(rows[1 - side])).catch((error) => {
          if (error.code !== '40P01') throw error;
          errors++;
        });
        await client.query('rollback');
      }),
    );
  }
  await Promise.all(pair.map((client) => client.end()));
  return errors;
}
