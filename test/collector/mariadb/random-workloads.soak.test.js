import { execFile } from 'node:child_process';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { withMonitor } from '../../../dist/collector/watch/with-monitor.js';
import { startWaitgraph } from '../../support/cli.js';
import { freedBy, nextSecond, quickSnapshot, SET_UPS, untilCalm, useMariadb } from '../../support/mariadb.js';

const SEED = Number(process.env.MARIADB_SEED ?? 1);
const RUNS = Number(process.env.MARIADB_RUNS ?? 10);
const LOOKS = Number(process.env.MARIADB_LOOKS ?? 100);

const PAUSE = 'wait for the next second';

function statementsOn(table, id) {
  const column = table === 'orders' ? 'total' : 'visits';
  const read = `SELECT * FROM ${table}`;
  return {
    read,
    update: `UPDATE ${table} SET ${column} = ${column} + 1 WHERE id = ${id}`,
    alter: `ALTER TABLE ${table} COMMENT = '${id}'`,
    share: `${read} WHERE id = ${id} LOCK IN SHARE MODE`,
    gap: `${read} WHERE id = ${id + 1} FOR UPDATE`,
    sharedGap: `${read} WHERE id = ${id + 1} LOCK IN SHARE MODE`,
    insert: `INSERT IGNORE INTO ${table} (id) VALUES (${id + 2})`,
    flush: `FLUSH TABLES ${table}`,
    pause: PAUSE,
  };
}

function workloadsOf(mix, sessions) {
  const kinds = mix.split(' ');
  const statement = fc
    .tuple(fc.constantFrom('orders', 'customers'), fc.constantFrom(1, 5), fc.nat(kinds.length - 1))
    .map(([table, id, choice]) => statementsOn(table, id)[kinds[choice]]);
  const steps = fc.array(fc.tuple(fc.nat(sessions - 1), statement), { minLength: 12, maxLength: 16 });
  return fc.sample(steps, { seed: SEED, numRuns: RUNS });
}

const ALL_KINDS = workloadsOf('update update update update read read alter alter share gap insert flush', 6);
const SHARE_LOCKS = workloadsOf(
  'share share share share share share sharedGap update update update update update insert pause',
  8,
);
const SUITES = [
  ...Object.keys(SET_UPS).map((setUp) => [setUp, SET_UPS[setUp], ALL_KINDS]),
  ['share locks', {}, SHARE_LOCKS],
];

const describeRemedy = ({ title }, findings) =>
  [
    title,
    ...findings
      .flatMap(({ blocked }) => blocked)
      .map(
        ({ label, backend, wait }) =>
          `${label} ${backend.query}: ${wait.what}, for ${wait.on.map((node) => node.label)}`,
      ),
  ].join('\n');

const busy = (actors) => actors.filter(({ isBusy }) => isBusy);
const pidsOf = (nodes) => nodes.flatMap(({ backend }) => backend?.pid ?? []);

describe.for(SUITES)('with %s', ([setUp, settings, workloads]) => {
  const world = useMariadb(settings);

  async function stageWorkload(steps) {
    const actors = [];
    for (const [who, sql] of steps) {
      const actor = (actors[who] ??= await world.stage.session('SET autocommit = 0'));
      if (actor.isBusy) continue;
      await (sql === PAUSE ? nextSecond() : actor.attempt(sql));
      await untilCalm(world.stage, actors.filter(Boolean));
    }
    return actors.filter(Boolean);
  }

  async function commit(some, all) {
    for (const actor of some) await actor.run('COMMIT');
    await untilCalm(world.stage, all);
  }

  async function commitAll(actors) {
    for (let before = Infinity; busy(actors).length < before;) {
      before = busy(actors).length;
      await commit(
        actors.filter(({ isBusy }) => !isBusy),
        actors,
      );
    }
  }

  test.for(workloads.map((steps, run) => [run, steps]))(
    'no deadlock in workload %i passes when the others commit',
    async ([, steps]) => {
      const actors = await stageWorkload(steps);
      const { findings } = await quickSnapshot(world.stage.uri);
      const unserved = new Set(busy(actors).map(({ pid }) => pid));
      for (const { pid, outcome } of busy(actors))
        void outcome.then((error) => error || unserved.delete(pid));
      await commitAll(actors);
      const hasPassed = ({ kind, roots }) =>
        kind === 'deadlock' && !pidsOf(roots).some((pid) => unserved.has(pid));
      expect(findings.filter(hasPassed).map(({ summary }) => summary)).toEqual([]);
    },
  );

  test.for(workloads.map((steps, run) => [run, steps]))(
    'ending the roots of workload %i frees everyone',
    async ([, steps]) => {
      const { stage } = world;
      let actors = await stageWorkload(steps);
      // A cycle has one victim at a time, and those who go on may close another.
      for (let round = 0; busy(actors).length > 0; round++) {
        const { findings, instances, headline } = await quickSnapshot(stage.uri);
        const waiters = busy(actors);
        const named = new Set(findings.flatMap(({ roots, blocked }) => pidsOf([...roots, ...blocked])));
        const locks = instances[0].locks.map(({ pid, granted, mode, object }) =>
          [pid, granted, mode, object].join(' '),
        );
        expect(
          waiters.map(({ pid }) => pid).filter((pid) => !named.has(pid)),
          [headline, ...locks].join('\n'),
        ).toEqual([]);
        const cycle = findings.find(({ kind, roots }) => kind === 'deadlock' || roots[0].kind === 'unknown');
        // Only InnoDB's waits are observed there, so no other may make a deadlock.
        if (setUp === 'default settings')
          expect(
            findings
              .flatMap((finding) => finding.cycle)
              .filter(
                ({ backend, wait }) => backend?.waitEvent.name !== 'InnoDB' || wait.evidence !== 'observed',
              )
              .map(({ label }) => label),
          ).toEqual([]);
        else
          expect(
            findings
              .flatMap(({ suspects }) => suspects)
              .filter(({ backend }) => backend.transactionId !== '0'),
          ).toEqual([]);
        if (round > 0) expect(cycle, 'only a cycle can be left').toBeDefined();

        const roots = pidsOf(findings.flatMap(({ kind, roots }) => (kind === 'deadlock' ? [] : roots)));
        expect(
          waiters.filter(({ pid }) => roots.includes(pid)),
          'a root that only queues',
        ).toEqual([]);
        await commit(
          actors.filter(({ isBusy, pid }) => !isBusy && !roots.includes(pid)),
          actors,
        );
        expect(busy(actors).length, 'a bystander was in the way').toBe(waiters.length);

        if (cycle) {
          const [remedy] = cycle.remedies;
          await freedBy(stage, remedy, actors);
          actors = actors.filter(({ pid }) => remedy.action.kind === 'cancel' || pid !== remedy.action.pid);
        }
        await commitAll(actors);
        if (cycle) expect(busy(actors).length).toBeLessThan(waiters.length);
      }
    },
  );

  test.for(workloads.map((steps, run) => [run, steps]))(
    'no holder of a row in workload %i is left out',
    async ([, steps]) => {
      const actors = await stageWorkload(steps);
      const rowWanted = ({ instances }, { pid }) =>
        instances[0].locks.find((lock) => lock.pid === pid && !lock.granted && lock.type === 'row')?.tag;
      const before = await quickSnapshot(world.stage.uri);
      const named = pidsOf(before.findings.flatMap(({ roots }) => roots));
      const idle = actors.filter(({ isBusy }) => !isBusy);
      const roots = idle.filter(({ pid }) => named.includes(pid));
      const bystanders = idle.filter(({ pid }) => !named.includes(pid));
      await commit(roots, actors);
      const after = await quickSnapshot(world.stage.uri);
      const waiters = busy(actors);
      const unmoved = waiters.filter(
        (actor) => rowWanted(before, actor) && rowWanted(before, actor) === rowWanted(after, actor),
      );
      await commit(bystanders, actors);
      const ended = waiters.filter(({ isBusy }) => !isBusy);
      // A deadlock's victim lets go of its rows too.
      const hasVictim = (await Promise.all(ended.map(({ outcome }) => outcome))).some(Boolean);
      expect(unmoved.filter(({ isBusy }) => !isBusy && !hasVictim).map(({ pid }) => pid)).toEqual([]);
    },
  );

  test.for(workloads.map((steps, run) => [run, steps]))(
    'a remedy in workload %i frees those that it counts',
    async ([run, steps]) => {
      const actors = await stageWorkload(steps);
      const { findings } = await quickSnapshot(world.stage.uri);
      expect(findings.length > 0).toBe(busy(actors).length > 0);
      const remedies = findings
        .flatMap((finding) => finding.remedies)
        .filter(({ commands }) => commands.length > 0);
      const remedy = remedies[run % remedies.length];
      if (remedy)
        expect(
          (await freedBy(world.stage, remedy, actors)).length,
          describeRemedy(remedy, findings),
        ).toBeGreaterThanOrEqual(remedy.frees);
    },
  );
});

describe('a healthy load', () => {
  const world = useMariadb(SET_UPS['the plugin']);

  test('that takes its locks in order has no deadlock', { timeout: 60_000 + 300 * LOOKS }, async () => {
    const { stage } = world;
    let isOver = false;
    const work = async (...statements) => {
      // From 11.6, REPEATABLE READ fails an update of a row that has changed since the transaction first read.
      const actor = await stage.session('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
      while (!isOver) await actor.run(...statements);
    };
    const update = (id) => `UPDATE orders SET total = total + 1 WHERE id = ${id}`;
    const read = 'SELECT COUNT(*) FROM customers';
    const loads = [
      ...[[1, 5], [1, 9], [5, 9], [1, 5, 9], [1], [9]].map((ids) =>
        work('BEGIN', read, ...ids.map(update), 'DO SLEEP(RAND() / 20)', 'COMMIT'),
      ),
      work("ALTER TABLE customers COMMENT = 'x'", 'DO SLEEP(RAND() / 4)'),
    ];
    const isUnseen = ({ kind, passingHolders }, place) =>
      kind === 'unknown' && (place === 0 || !passingHolders);
    const [alarms, types] = [new Set(), new Set()];
    await withMonitor([stage.uri], {}, async (monitor) => {
      for (let look = 0; look < LOOKS; look++) {
        const { findings, instances } = await monitor.next();
        for (const { kind, roots, suspects, summary } of findings)
          if (kind === 'deadlock' || roots.some(isUnseen) || suspects.length > 0) alarms.add(summary);
        for (const { type } of instances[0].locks) types.add(type);
      }
    }).finally(() => (isOver = true));
    await Promise.all(loads);
    expect([...types].sort()).toEqual(['row', 'table']);
    expect([...alarms]).toEqual([]);
  });

  test('from mariadb-slap gives watch no event', async () => {
    const { server, stage } = world;
    const watcher = startWaitgraph(['watch', stage.uri]);
    await expect.poll(() => watcher.output.stderr).toContain('watching');
    const login = ['--no-defaults', '-h127.0.0.1', `-P${server.port}`, '-uroot'];
    const load = [
      '--auto-generate-sql',
      '--auto-generate-sql-add-autoincrement',
      '--auto-generate-sql-load-type=update',
      '--concurrency=16',
      '--number-of-queries=8000',
    ];
    for (const end = Date.now() + 15_000; Date.now() < end;)
      await promisify(execFile)(join(dirname(server.programs), 'bin/mariadb-slap'), [...login, ...load], {
        env: { MYSQL_PWD: server.password },
      });
    await sleep(1000);
    watcher.child.kill('SIGINT');
    expect(await watcher.ended).toMatchObject({ status: 0, stdout: '' });
  });
});
