import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { SMALL_BUFFERS } from './queries.js';

const PATIENCE_MILLIS = 20_000;

/** Explains a statement, runs it in a transaction that is rolled back, and lets waitgraph say whether it hangs. */
export async function trial(uri, [sql, ...settings], optimizer = 'planner') {
  const client = new pg.Client({ connectionString: uri, options: SMALL_BUFFERS });
  await client.on('error', () => undefined).connect();
  try {
    await client.query(
      [
        `set optimizer = ${optimizer === 'orca'}`,
        ...settings,
        `set statement_timeout = ${PATIENCE_MILLIS}`,
        'begin',
      ].join(';'),
    );
    const explain = async (options) =>
      (await client.query(`explain (costs off, ${options}) ${sql}`)).rows.map((row) => row['QUERY PLAN']);
    const plans = { plain: await explain('verbose off'), verbose: await explain('verbose') };
    let outcome;
    const running = client.query(sql).then(
      () => (outcome ??= 'finishes'),
      (error) => (outcome ??= `fails: ${error.message}`),
    );
    await Promise.race([running, sleep(400)]);
    if (outcome) return { outcome, ...plans };
    await withMonitor([uri], { stuckAfter: 0 }, async (monitor) => {
      for (let verdicts = 0; !outcome; await sleep(250)) {
        const { findings } = await monitor.next();
        verdicts = findings.some(({ kind }) => kind !== 'blocked') ? verdicts + 1 : 0;
        if (verdicts === 3) outcome ??= 'hangs';
      }
    });
    const canceller = new pg.Client(uri);
    await canceller.connect();
    await canceller.query('select pg_cancel_backend($1)', [client.processID]);
    await Promise.all([canceller.end(), running]);
    return { outcome, ...plans };
  } finally {
    await client.end();
  }
}
