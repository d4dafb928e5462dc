import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { createBigTable, GO_PARALLEL, linkTo } from '../../../dist/samples/postgres-unseen.js';
import { usePostgres, watch } from '../../support/servers.js';

const world = usePostgres();
const GAP_MILLIS = process.env.FULL_GAP ? 500 : 20;
/** Long enough for the waits behind it to last from one look to the next. */
const PAUSE_SECONDS = 0.4 + GAP_MILLIS / 500;

test(
  'a healthy load of parallel joins, foreign scans and updates is never deadlocked or stuck in 500 looks',
  { timeout: 600_000 },
  async () => {
    const { stage } = world;
    await createTable(stage);
    await createBigTable(stage);
    await linkTo(stage, stage, 'loop');
    await stage.admin
      .query(`create foreign table far_big(id int, filler text) server loop options (table_name 'big');
    create extension dblink;
    create function pause(id int) returns boolean language plpgsql parallel safe cost 1 as
      $$ begin if id % 63000 = 63 then perform pg_sleep(${PAUSE_SECONDS}); end if; return true; end $$`);
    const statements = [
      'select count(*) from big x join big y using (id) where y.id < 900 and pause(y.id)',
      "set work_mem = '64kB'; select x.id from big x join big y using (id) where y.id % 9 = 0 and pause(y.id)",
      'select id from big where id % 7 = 0 and pause(id) order by id',
      'select count(*) from far_big join t using (id) where far_big.id < 9000; select pg_sleep(0.1)',
      'update loop set v = v + 1 where id = 1',
      `update t set v = v + 1 where id = 1 and pg_sleep(${PAUSE_SECONDS}) is not null`,
      `select dblink_exec('port=${stage.server.port} dbname=${stage.database}', 'update t set v = v + 1 where id = 1')`,
    ];
    let running = true;
    const completed = statements.map(() => 0);
    const load = statements.map(async (sql, index) => {
      const actor = await stage.session('load', ...GO_PARALLEL);
      // postgres_fdw works in repeatable read, so its update may lose a race.
      const serialization = (error) => expect(error.code).toBe('40001');
      for (; running; completed[index]++) await actor.run(sql).catch(serialization);
    });
    const kinds = new Set();
    const deadlocks = [];
    await watch(stage.uri, async (monitor) => {
      // Looks this close together make more waits seem to last than the product's own would.
      for (let look = 0; look < 500; look++, await sleep(GAP_MILLIS)) {
        const { findings, nodes } = await monitor.next();
        deadlocks.push(
          ...findings
            .filter(({ kind, stuck }) => stuck || !/^(blocked|contended)$/.test(kind))
            .map(({ summary }) => summary),
        );
        for (const { wait } of nodes) kinds.add(wait?.kind);
      }
    }).finally(() => (running = false));
    await Promise.all(load);
    expect(deadlocks).toEqual([]);
    expect(completed).not.toContain(0);
    expect([...kinds]).toEqual(expect.arrayContaining(['parallel', 'connection', 'lock']));
  },
);
