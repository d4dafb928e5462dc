import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, describe, expect, test } from 'vitest';
import { sampleOf } from '../../../dist/collector/activity/sample.js';
import { ShapeCache } from '../../../dist/collector/text/statement-shape.js';
import { Recording } from '../../../dist/collector/recording/reader.js';
import { explainPid } from '../../../dist/collector/verdict/why.js';
import { judgeLooks } from '../../../dist/samples/capture.js';
import { createDistributedTable, idsByWorker } from '../../../dist/samples/citus-hangs.js';
import { keepBusy } from '../../../dist/samples/postgres-load.js';
import { settledVerdict } from '../../../dist/samples/stage.js';
import { report } from '../../../dist/tui/reports/formats.js';
import {
  applyOnNodes,
  ask,
  connectionOf,
  portOf,
  sessionOn,
  update,
  uriOf,
  withAndWithoutHost,
} from '../../support/citus.js';
import { temporaryDirectory, waitgraph } from '../../support/cli.js';
import { accused, lettersOf } from '../../support/greenplum.js';
import { childrenOf, settled, snapshot, useCitus, useFreezer, watch } from '../../support/servers.js';

const world = useCitus({ 'citus.recover_2pc_interval': -1 });
const freeze = useFreezer();
/** The ids on the first worker, and on the second. */
let stage, first, second;

beforeEach(async () => {
  stage = world.stage;
  await createDistributedTable(stage);
  [first, second] = await idsByWorker(stage);
});

const bothWays = (uri, finding) =>
  watch(uri, async (monitor) => {
    await settledVerdict(monitor, { finding });
    return withAndWithoutHost(monitor.looks);
  });
const usesOf = (verdict) => sampleOf(verdict, new ShapeCache()).map(({ use }) => use);

async function crossWorkers(nodeOfA = 0, nodeOfB = 0) {
  const a = await sessionOn(stage, nodeOfA, 'checkout', 'begin', update(first[0]));
  const b = await sessionOn(stage, nodeOfB, 'billing', 'begin', update(second[0]));
  await a.block(update(second[0]));
  await b.block(update(first[0]));
  return { a, b };
}

describe('two sessions that update rows on two workers in opposite order', () => {
  test.for([
    ['the coordinator', 0, 0],
    ['the workers', 1, 2],
    ['the coordinator and a worker', 0, 1],
  ])('from %s deadlock, whichever nodes are named, and the remedy ends it', async ([, ...nodes]) => {
    const actors = await crossWorkers(...nodes);
    let verdict;
    for (const named of [[0], [2, 0, 1], [1]])
      for (verdict of await bothWays(
        named.map((node) => uriOf(stage, node)),
        'deadlock',
      )) {
        expect(accused(verdict, actors)).toEqual(['deadlock ab']);
        expect(verdict.instances).toHaveLength(3);
        expect(verdict.headline).toMatch(/wait for each other across nodes, over .*table public\.t\.$/);
      }
    const [{ remedies, engineResponse }] = verdict.findings;
    expect(engineResponse).toMatch(/will not detect this: citus.distributed_deadlock_detection_factor is -1/);
    expect(remedies[0]).toMatchObject({ frees: 1, action: { kind: 'cancel', pid: actors.b.pid } });
    if (nodes[1] !== 1)
      expect(report(verdict, { format: 'text' })).toContain(`on ${remedies[0].action.server}:`);
    await applyOnNodes(stage, remedies[0]);
    expect(await actors.a.outcome).toBeNull();
    expect((await actors.b.outcome).code).toBe('57014');
  });

  test("are left to Citus's detector where that is on, which does end it", async () => {
    const { a, b } = await crossWorkers();
    // The daemon of any database ends a deadlock in all of them.
    const { rows } = await stage.admin.query(
      "select pid from pg_stat_activity where application_name = 'Citus Maintenance Daemon'",
    );
    const thaw = freeze(...rows.map(({ pid }) => pid));
    await stage.configure('citus.distributed_deadlock_detection_factor', '2');
    const { findings, headline } = await settled(stage.uri, 'deadlock').finally(thaw);
    expect(findings, headline).toHaveLength(1);
    expect(findings[0].engineResponse).toMatch(/deadlock detector should cancel one of them within 2s/);
    expect(await Promise.all([a.outcome, b.outcome])).toMatchObject([null, { code: '40P01' }]);
  });

  test('are found from a database without Citus, and are whole in a recording', async () => {
    const actors = await crossWorkers();
    const file = join(temporaryDirectory(), 'citus.wgr');
    await waitgraph(['record', stage.uri, '-o', file, '--for', '4s']);
    const looks = [...new Recording(file).entries()].flatMap(({ look }) => look ?? []);
    for (const verdict of [judgeLooks(looks), await settled(stage.server.uri(), 'deadlock')]) {
      expect(accused(verdict, actors)).toEqual(['deadlock ab']);
      expect(report(verdict, { format: 'text' })).toMatch(/of table public\.t, in shard \d+/);
    }
  });
});

test('a cycle within one worker is left to that worker', async () => {
  await ask(
    stage,
    portOf(stage, 1),
    `alter role postgres in database ${stage.database} set deadlock_timeout = '1h'`,
  );
  const a = await stage.session('a', 'begin', update(first[0]));
  const b = await stage.session('b', 'begin', update(first[1]));
  await a.block(update(first[1]));
  await b.block(update(first[0]));
  const verdict = await settled(stage.uri, 'deadlock');
  expect(accused(verdict, { a, b })).toEqual(['deadlock ab']);
  expect(verdict.findings[0].engineResponse).toMatch(/^Citus will abort one of them .*deadlock_timeout/);
});

test('a cycle through dblink is a deadlock that Citus cannot see', async () => {
  await stage.configure('citus.distributed_deadlock_detection_factor', '2');
  await stage.admin.query('create extension dblink');
  const a = await stage.session('a', 'begin', update(first[0]));
  a.start(
    `select dblink_exec('host=127.0.0.1 port=${stage.server.port} dbname=${stage.database}', '${update(first[0])}')`,
  );
  const verdicts = await bothWays(stage.uri, 'deadlock');
  for (const verdict of verdicts) {
    expect(accused(verdict, { a })).toEqual(['deadlock a']);
    expect(verdict.findings[0].engineResponse).toBe('Citus will not detect this.');
  }
  await applyOnNodes(stage, verdicts[0].findings[0].remedies[0]);
  expect((await a.outcome).message).toMatch(/cancel/);
});

test.for([0, 1])('an idle session on node %i is the root, and its guard spares later work', async (node) => {
  const a = await sessionOn(stage, node, 'checkout', 'begin', update(second[0]));
  const b = await (await stage.actor('b')).block(update(second[0]));
  const c = await (await sessionOn(stage, 1, 'c')).block(update(second[0]));
  const verdicts = await bothWays(stage.uri, 'blocked');
  for (const verdict of verdicts) {
    expect(accused(verdict, { a, b, c })).toEqual(['blocked a']);
    expect(verdict.headline).toMatch(
      /\(checkout\) is idle in a transaction .* blocks 2 sessions on .*table public\.t\./,
    );
    expect(verdict.findings[0].remedies[0]).toMatchObject({
      frees: 2,
      action: { kind: 'terminate', pid: a.pid },
    });
    const [why] = explainPid(verdict, b.pid);
    expect(why.summary).toMatch(
      /waits for connection to worker .*, which waits for row .* public\.t, in shard/,
    );
    expect(why.chain.at(-1).backend.pid).toBe(a.pid);
    expect(lettersOf(explainPid(verdict, a.pid)[0].waiters, { a, b, c })).toBe('bc');
    const use = {
      kind: 'Lock',
      root: expect.stringContaining(`pid ${a.pid}`),
      object: expect.stringContaining('public.t '),
    };
    expect(usesOf(verdict).filter(({ application }) => /^[bc]$/.test(application))).toMatchObject([use, use]);
  }
  await a.run('commit');
  await Promise.all([b.outcome, c.outcome]);
  await a.run('begin', update(second[0]));
  await applyOnNodes(stage, verdicts[0].findings[0].remedies[0]);
  await a.run('select 1');

  await b.block(update(second[0]));
  await watch(stage.uri, async (monitor) => {
    const { findings } = await settledVerdict(monitor, { finding: 'blocked' });
    expect(await monitor.signal(findings[0].roots[0], 'terminate')).toBe(true);
  });
  expect(await b.outcome).toBeNull();
});

test("a wait for one of Citus's own locks names the table, and a cancel is enough", async () => {
  const a = await stage.session('a', 'begin', 'update t set v = 0');
  a.start('select pg_sleep(600)');
  const b = await (await stage.actor('b')).block('update t set v = 1');
  const verdict = await settled(stage.uri, 'blocked');
  expect(verdict.headline).toMatch(/blocks 1 session on writes to table public\.t\./);
  expect(verdict.findings[0].remedies[0]).toMatchObject({ frees: 1, action: { kind: 'cancel', pid: a.pid } });
  await applyOnNodes(stage, verdict.findings[0].remedies[0]);
  expect(await b.outcome).toBeNull();
});

describe('a two-phase commit', () => {
  test('that waits for a lock on one worker passes the blame from its prepared part on the other', async () => {
    await stage.admin.query(`create table u(id int unique deferrable initially deferred);
      select create_distributed_table('u', 'id')`);
    const c = await stage.session('c', 'begin', `insert into u values (${second[0]})`);
    const a = await stage.session('a', 'begin', update(first[0]), `insert into u values (${second[0]})`);
    await a.block('commit');
    const b = (await stage.actor('b')).start(update(first[0]));
    await expect
      .poll(async () => (await snapshot(stage.uri)).findings[0]?.summary)
      .toMatch(/blocks 2 sessions/);
    const verdicts = await bothWays(stage.uri, 'blocked');
    for (const verdict of verdicts) {
      expect(verdict.instances[1].prepared).toHaveLength(1);
      expect(accused(verdict, { a, b, c })).toEqual(['blocked c']);
      expect(verdict.findings[0].remedies[0].frees).toBe(2);
    }
    await applyOnNodes(stage, verdicts[0].findings[0].remedies[0]);
    expect(await Promise.all([a.outcome, b.outcome])).toEqual([null, null]);
  });

  test('is followed to a stopped connection, and its client is not blamed', async () => {
    const a = await stage.session('a', 'begin', update(first[0]), update(second[0]));
    const pid = await connectionOf(stage, 2, a);
    freeze(pid);
    a.start('commit');
    const b = (await stage.actor('b')).start(update(first[0]));
    await expect
      .poll(async () => (await snapshot(stage.uri)).findings[0]?.summary)
      .toMatch(/stopped.*blocks 1 session/);
    const [verdict, sqlAlone] = await bothWays(stage.uri, 'blocked');
    expect(verdict.findings).toMatchObject([{ roots: [{ backend: { pid } }] }]);
    expect(verdict.headline).toContain(`worker 127.0.0.1:${portOf(stage, 2)} of pid ${a.pid}`);
    expect(sqlAlone.headline).toContain(`127.0.0.1:${portOf(stage, 2)}`);
    expect(verdict.findings[0].remedies[0].commands).toMatchObject([{ text: `kill -CONT ${pid}` }]);
    process.kill(pid, 'SIGCONT');
    expect(await Promise.all([a.outcome, b.outcome])).toEqual([null, null]);
  });

  test("is followed to a worker's missing standby", async () => {
    const setStandby = async (name) => {
      await ask(stage, portOf(stage, 2), `alter system set synchronous_standby_names = '${name}'`);
      await ask(stage, portOf(stage, 2), 'select pg_reload_conf()');
    };
    const a = await stage.session('a', 'begin', update(first[0]), update(second[0]));
    await setStandby('missing');
    stage.onClose(() => setStandby(''));
    // The checkpointer tells the backends of the new setting, a moment later.
    await ask(stage, portOf(stage, 2), 'checkpoint');
    a.start('commit');
    const b = (await stage.actor('b')).start(update(first[0]));
    const verdicts = await bothWays(stage.uri, 'blocked');
    for (const verdict of verdicts) {
      expect(verdict.findings).toMatchObject([
        { roots: [{ kind: 'standby', instance: { port: portOf(stage, 2) } }] },
      ]);
      expect(lettersOf(verdict.findings[0].blocked, { a, b })).toBe('ab');
      expect(verdict.notices).toEqual([]);
    }
    await applyOnNodes(stage, verdicts[0].findings[0].remedies[1]);
    expect(await Promise.all([a.outcome, b.outcome])).toMatchObject([{ code: '57014' }, null]);
  });

  test('that was left behind is given to recover_prepared_transactions, which ends it', async () => {
    const { rows } = await stage.admin.query(
      `select get_shard_id_for_distribution_column('t', ${first[0]}) as id`,
    );
    const lost = await sessionOn(stage, 1, 'lost', 'set citus.enable_manual_changes_to_shards = on', 'begin');
    await lost.run(update(first[0], `t_${rows[0].id}`), "prepare transaction 'citus_0_1_1000000_1'");
    const b = (await stage.actor('b')).start(update(first[0]));
    const [{ remedies }] = (await settled(stage.uri, 'blocked')).findings;
    expect(remedies).toMatchObject([{ title: expect.stringMatching(/on the coordinator/), commands: [] }]);
    await stage.admin.query(/SELECT \w+\(\)/.exec(remedies[0].title)[0]);
    expect(await b.outcome).toBeNull();
  });
});

test('a worker that does not answer is a blind spot, and no client is blamed for it', async () => {
  const a = await stage.actor('a');
  const { pid } = stage.server.members[2].postmaster;
  const thaw = freeze(pid, ...childrenOf(pid).map((child) => child.pid));
  a.start(update(second[0]));
  for (const verdict of await bothWays(stage.uri, null)) {
    expect(verdict.findings).toEqual([]);
    expect(verdict.status).not.toBe('ok');
    expect(verdict.blindSpots.map(({ what }) => what).join()).toContain(
      `${portOf(stage, 2)}: cannot be read`,
    );
  }
  thaw();
});

test('an internal connection is not accused while its coordinator cannot be seen', async () => {
  const a = await stage.session('a', 'begin', update(first[0]));
  await (await sessionOn(stage, 2, 'b')).block(update(first[0]));
  const thaw = freeze(stage.server.members[0].postmaster.pid);
  const { findings } = await settled(uriOf(stage, 1), 'blocked').finally(thaw);
  expect(findings).toMatchObject([
    {
      roots: [{ label: `pid ${a.pid} on coordinator 127.0.0.1:${stage.server.port}` }],
      remedies: [{ commands: [] }],
    },
  ]);
});

test('long work on a worker, and an idle transaction, are notices about the sessions of their users', async () => {
  const a = await stage.session('idler', 'begin', update(first[0]));
  const b = (await stage.actor('report')).start(`select pg_sleep(600 + v) from t where id = ${second[0]}`);
  await watch(stage.uri, async (monitor) => {
    await expect.poll(async () => (await monitor.snapshot()).notices.length).toBe(2);
    for (const verdict of withAndWithoutHost(monitor.looks)) {
      expect(verdict.findings).toEqual([]);
      expect(verdict.notices).toMatchObject([
        { nodes: [{ backend: { pid: a.pid } }], summary: expect.stringContaining('locks on table public.t') },
        { nodes: [{ backend: { pid: b.pid } }], summary: expect.stringContaining('sleeping in pg_sleep') },
      ]);
      expect(usesOf(verdict).filter(({ application }) => application === 'report')).toMatchObject([
        { wait: 'Timeout/PgSleep' },
      ]);
    }
  });
});

test('a client that does stall in a COPY is blamed', async () => {
  const a = await stage.session('loader', 'begin', update(first[0]));
  a.client.connection.removeAllListeners('copyInResponse');
  a.start('copy t from stdin');
  await (await stage.actor('b')).block(update(first[0]));
  const { findings } = await settled(stage.uri, 'blocked');
  expect(findings).toMatchObject([{ roots: [{ kind: 'client' }], remedies: [{ action: { pid: a.pid } }] }]);
});

test('a hot row is contended, by its distributed table and the applications of its users', async () => {
  await keepBusy(stage, 16, 'checkout', async (actor) => {
    await actor.run('begin', update(first[0]));
    await sleep(200);
    await actor.run('commit');
  });
  const { findings } = await settled(stage.uri, 'contended');
  expect(findings).toMatchObject([
    {
      kind: 'contended',
      queue: { object: 'rows of table public.t', waiting: [{ application: 'checkout' }] },
    },
  ]);
  expect(findings[0].queue.length).toBeLessThanOrEqual(16);
});

test('a role with pg_monitor sees it all from a worker, and doctor says so', async () => {
  await stage.admin.query(`create role watcher login password '${stage.server.password}' in role pg_monitor`);
  const uri = uriOf(stage, 1).replace('postgres:', 'watcher:');
  const actors = await crossWorkers();
  const verdict = await settled(uri, 'deadlock');
  expect(accused(verdict, actors)).toEqual(['deadlock ab']);
  expect(verdict.headline).toContain('table public.t.');
  const { stdout } = await waitgraph(['doctor', uri]);
  expect(stdout).toMatch(/Citus \d.* on PostgreSQL .*, 2 other nodes\n {2}yes {5}locks[^]*No blind spots/);
});
