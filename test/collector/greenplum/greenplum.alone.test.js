import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { LOOK_GAP_MILLIS } from '../../../dist/collector/watch/monitor.js';
import {
  analyst,
  createTables,
  GREENPLUM_SAMPLES,
  MOTION_DEADLOCK,
} from '../../../dist/samples/greenplum-hangs.js';
import { findGreenplum, ScratchGreenplum } from '../../../dist/samples/scratch-greenplum.js';
import { Stage } from '../../../dist/samples/stage.js';
import { report } from '../../../dist/tui/reports/formats.js';
import { answerOf, sqlIn } from '../../support/advice.js';
import { GREENPLUM_ANSWERS, slices } from '../../support/answers.js';
import { waitgraph } from '../../support/cli.js';
import {
  apply,
  childrenOf,
  settled,
  shapes,
  skipUnless,
  snapshot,
  useFreezer,
  useGreenplum,
  watch,
} from '../../support/servers.js';
import { strippedGreenplum } from '../../support/stripped.js';

const sampleNamed = (name) => GREENPLUM_SAMPLES.find((sample) => sample.name === name);
const waitsOf = ({ nodes }) =>
  Object.fromEntries(nodes.filter(({ wait }) => wait).map(({ label, wait }) => [label, wait]));
const labels = ({ on }) => on.map(({ label }) => label).sort();
const owners = (nodes) => [...new Set(nodes.map((node) => (node.owner ?? node).backend.pid))].sort();

describe('a live cluster', () => {
  const world = useGreenplum();
  const freeze = useFreezer();
  const stage = (name) => sampleNamed(name).stage(world.stage);
  const hang = async (sql, finding, ...settings) => {
    await createTables(world.stage);
    const a = (await analyst(world.stage, ...settings)).start(sql);
    return { a, verdict: await settled(world.stage.uri, finding) };
  };
  const member = (content) => world.server.members.find((candidate) => candidate.content === content);
  const processesOf = (content) => [
    member(content).postmaster.pid,
    ...childrenOf(member(content).postmaster.pid).map(({ pid }) => pid),
  ];

  test.for(Object.keys(GREENPLUM_ANSWERS))(
    '%s gets the right answer, and the remedy ends it',
    async (name) => {
      const actors = await stage(name);
      await settled(world.stage.uri, sampleNamed(name).finding);
      const verdict = await snapshot(world.stage.uri);
      expect(shapes(verdict, actors)).toEqual(GREENPLUM_ANSWERS[name]);
      expect(verdict.blindSpots).toEqual([]);
      await apply(world.stage, verdict.findings[0].remedies[0]);
      expect((await actors.a.outcome).code).toBe('57014');
    },
  );

  test.for([
    ['loss', 2],
    ['capacity', 1],
  ])('under %s flow control, a broadcast needs one of %i receivers', async ([method, receivers]) => {
    const { a, verdict } = await hang(
      MOTION_DEADLOCK,
      'deadlock',
      `set gp_interconnect_fc_method = ${method}`,
    );
    const waits = waitsOf(verdict);
    expect(verdict.findings[0].cycle).toHaveLength(4);
    expect(waits['slice 1 on seg0']).toMatchObject({
      needs: 'any',
      what: 'room to broadcast on motion 1',
      on: { length: receivers },
    });
    expect(labels(waits['slice 2 on seg0'])).toEqual(['slice 3 on seg1']);
    expect(labels(waits['slice 3 on seg1'])).toEqual(slices([1]));
    expect(labels(waits['slice 3 on seg0'])).toEqual(slices([2]));
    expect(labels(waits[`pid ${a.pid}`])).toEqual(slices([3]));
  });

  test('rows across segments are a deadlock of both sessions, which the remedy ends', async () => {
    const { a, b } = await stage('cross-segment');
    const { findings } = await snapshot(world.stage.uri);
    expect(findings).toMatchObject([
      {
        kind: 'deadlock',
        cycle: { length: 6 },
        blocked: [],
        engineResponse: expect.stringContaining('detector is off'),
      },
    ]);
    expect(owners(findings[0].roots)).toEqual([a.pid, b.pid].sort());
    await apply(world.stage, findings[0].remedies[0]);
    expect([await a.outcome, (await b.outcome).code]).toEqual([null, '57014']);
  });

  test('an idle executor that holds a row leads to its idle coordinator backend', async () => {
    await createTables(world.stage);
    const a = await analyst(world.stage, 'begin', 'insert into accounts values (1)');
    const b = await (await analyst(world.stage)).block('insert into accounts values (1)');
    const verdict = await snapshot(world.stage.uri);
    expect(shapes(verdict, { a, b })).toMatchObject([
      { kind: 'blocked', roots: ['a'], blocked: { length: 3 } },
    ]);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    expect(await b.outcome).toBeNull();
  });

  test("a waiter's own executors that are still at work are not roots", async () => {
    await createTables(world.stage);
    const a = await analyst(world.stage, 'begin', 'insert into accounts values (1)');
    const b = await (
      await analyst(world.stage)
    ).block('insert into accounts select a from small where nap(a) > 0');
    const verdict = await snapshot(world.stage.uri);
    expect(verdict.queries[0].cells.map(({ state }) => state)).toContain('sleeping');
    expect(shapes(verdict, { a, b })).toMatchObject([{ kind: 'blocked', roots: ['a'] }]);
  });

  test('a merging receive waits for one route', async () => {
    const { a, verdict } = await hang('select nap(id) from facts order by 1', 'blocked');
    expect(waitsOf(verdict)[`pid ${a.pid}`]).toMatchObject({
      what: 'motion 1, to merge in order',
      on: [{ label: 'slice 1 on seg0' }],
    });
  });

  test('a sender at the end of its stream waits for all its receivers', async () => {
    // Six packets: the one that is read, one more than the receiver queues, and few enough for the sender's own buffers.
    await world.stage.admin.query(
      "create table wide(id int, pad text) distributed by (id); alter table wide alter pad set storage plain; insert into wide select 1, repeat('x', 7000) from generate_series(1, 6)",
    );
    const a = (await analyst(world.stage)).start(
      'select pg_sleep(60), pad from (select * from wide limit 9) w',
    );
    const verdict = await settled(world.stage.uri, 'blocked');
    expect(shapes(verdict, { a })).toEqual([{ kind: 'blocked', roots: ['a'], blocked: ['slice 1 on seg1'] }]);
    expect(waitsOf(verdict)['slice 1 on seg1']).toMatchObject({
      needs: 'all',
      what: expect.stringContaining('end of its stream'),
    });
  });

  test("an open cursor's executors are not what the next statement waits for", async () => {
    const cursor = ['begin', 'declare c cursor for select * from facts', 'fetch 1 from c'];
    const { verdict } = await hang(
      'create table copy as select nap(id) from facts distributed randomly',
      'blocked',
      ...cursor,
    );
    expect(shapes(verdict)).toMatchObject([{ kind: 'blocked', roots: ['slice 1 on seg0'] }]);
  });

  test('a coordinator backend whose client stopped reading points to the client', async () => {
    await createTables(world.stage);
    const a = await analyst(world.stage);
    a.client.connection.stream.pause();
    a.start("select repeat('x', 1000), id from facts");
    expect(shapes(await settled(world.stage.uri, 'blocked'), { a })).toEqual([
      { kind: 'blocked', roots: ['client'], blocked: ['a', ...slices([1])] },
    ]);
    a.client.connection.stream.destroy();
  });

  test('a consumer whose producer never ran is orphaned', async () => {
    const { a } = await stage('orphaned-consumer');
    const verdict = await settled(world.stage.uri, 'orphaned');
    expect(verdict.findings).toMatchObject([
      { kind: 'orphaned', summary: expect.stringContaining('the producer of shared scan 0') },
    ]);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    expect((await a.outcome).code).toBe('57014');
  });

  test('a producer whose consumer never ran is orphaned', async () => {
    const sql =
      'with c as (select * from r) select * from c c1 join small s on c1.b = s.a union all select * from (select * from c c2, c c3 limit 3) x';
    const { verdict } = await hang(
      sql,
      'orphaned',
      'create table r as select * from small distributed replicated',
      'set gp_cte_sharing = on',
    );
    expect(verdict.findings).toMatchObject([
      { kind: 'orphaned', summary: expect.stringContaining('a consumer of shared scan 0') },
    ]);
  });

  test('a resource queue is an any-wait on the statements that fill it', async () => {
    await createTables(world.stage);
    await world.stage.admin.query('create resource queue narrow with (active_statements = 2)');
    await world.stage.admin.query(
      `create role queued login password '${world.server.password}' resource queue narrow; grant select on small to queued`,
    );
    const queued = () => world.stage.actor('queued', { user: 'queued' });
    const [a, b, c] = [await queued(), await queued(), await queued()];
    for (const holder of [a, b]) await holder.run('begin', 'declare c cursor for select * from small');
    await c.block('select * from small');
    const verdict = await snapshot(world.stage.uri);
    expect(shapes(verdict, { a, b, c })).toEqual([{ kind: 'blocked', roots: ['a', 'b'], blocked: ['c'] }]);
    expect(waitsOf(verdict)[`pid ${c.pid}`]).toMatchObject({
      needs: 'any',
      what: 'a slot in resource queue narrow',
    });
    expect(verdict.findings[0].remedies[0].commands[0].text).toMatch(
      /^SELECT pg_terminate_backend\(\d+\)[^,]/,
    );
    await apply(world.stage, verdict.findings[0].remedies[0]);
    expect(await c.outcome).toBeNull();
  });

  test('over TCP, the motion deadlock is found from the sockets', async () => {
    await createTables(world.stage);
    // Socket buffers take megabytes. The statistics stay as they were, and so does the plan.
    await world.stage.admin.query(
      'insert into facts select facts.* from facts, small; insert into lookup select lookup.* from lookup, small',
    );
    const a = await (
      await world.stage.actor('tcp', { options: '-c gp_interconnect_type=tcp' })
    ).run('set optimizer = off');
    a.start(MOTION_DEADLOCK);
    const verdict = await settled(world.stage.uri, 'deadlock');
    // A TCP sender blocks on one socket, so a receiver that none is blocked on is behind the deadlock, not in it.
    const [{ kind, roots, blocked }] = shapes(verdict, { a });
    expect([kind, [...roots, ...blocked].sort()]).toEqual(['deadlock', ['a', ...slices([1, 2, 3])]]);
    expect(verdict.findings[0].summary).toContain(
      'slice 3 on seg1 waits for motion 1, while motion 2 has filled its queue',
    );
  });

  test('a stopped receiver is the root, and its senders say that packets go unacknowledged', async () => {
    await createTables(world.stage);
    await world.stage.admin.query(
      "create function late(id int) returns int immutable language plpgsql as 'begin if id < 20 then perform pg_sleep(0.3); end if; return id; end'",
    );
    const a = (await analyst(world.stage)).start('select late(id) from facts');
    await expect
      .poll(() =>
        watch(world.stage.uri, async (monitor) => (await monitor.next()).queries[0]?.cells.at(-1).state),
      )
      .toBe('receiving');
    freeze(a.pid);
    await expect
      .poll(async () => shapes(await snapshot(world.stage.uri), { a }))
      .toEqual([{ kind: 'blocked', roots: ['a'], blocked: slices([1]) }]);
    const verdict = await snapshot(world.stage.uri);
    expect(waitsOf(verdict)['slice 1 on seg0'].detail).toBe(
      'as packets to the coordinator go unacknowledged',
    );
    expect(verdict.findings[0].remedies[0].commands).toMatchObject([{ text: `kill -CONT ${a.pid}` }]);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    expect(await a.outcome).toBeNull();
  });

  test('a lock has its cause, and the prevention has only what Greenplum has, and works', async () => {
    const { stage } = world;
    await stage.admin.query(
      'create table base (id int); create view shown as table base; create table other (id int)',
    );
    const a = await stage.session('report', 'begin', 'lock base', 'insert into other values (1)');
    await (await stage.actor('web')).block('table shown');
    const index = 'create index on other (id)';
    await (await stage.actor('migration')).block(index);
    const { cause, prevention } = (await answerOf(stage.uri, { needsHost: true })).finding;
    expect(cause).toContain('the view public.shown reads public.base');
    expect(prevention).not.toMatch(/CONCURRENTLY|idle_in_transaction/);
    const again = await stage.session('migration', ...sqlIn(prevention, /lock_timeout/));
    expect((await again.start(index).outcome).message).toContain('lock timeout');
    await a.run('rollback');
  });

  test('a frozen segment is a blind spot, and the rest is still judged', async () => {
    const { a, b } = await stage('cross-segment');
    const thaw = freeze(...processesOf(2));
    const { status, stdout } = await waitgraph(
      ['snapshot', world.stage.uri, '--format', 'json', '--fail-on', 'deadlock'],
      {},
      { timeout: 10_000 },
    );
    thaw();
    const { findings, blindSpots } = JSON.parse(stdout);
    expect([status, findings.length]).toEqual([3, 1]);
    expect(findings[0].summary).toMatch(new RegExp(`${a.pid}.*${b.pid}|${b.pid}.*${a.pid}`));
    expect(blindSpots[0].fix).toContain('its postmaster is stopped');
    for (const spot of blindSpots)
      expect(spot).toMatchObject({
        what: expect.stringMatching(/^seg2 /),
        fix: expect.stringContaining('kill -CONT'),
      });
  });

  test('where only the coordinator lets us in, its views give the same deadlock', async () => {
    const { a, b } = await stage('cross-segment');
    for (const { name, postmaster } of world.server.members.slice(1)) {
      const path = join(world.server.directory, name, 'pg_hba.conf');
      const rules = readFileSync(path);
      const reload = (text) => (writeFileSync(path, text), postmaster.kill('SIGHUP'), sleep(200));
      await reload('host all all 127.0.0.1/32 reject\n');
      onTestFinished(() => reload(rules));
    }
    const { findings, instances } = await snapshot(world.stage.uri);
    expect(instances.map(({ source }) => source)).toEqual([
      'sql',
      'coordinator',
      'coordinator',
      'coordinator',
    ]);
    expect(findings).toMatchObject([{ kind: 'deadlock' }]);
    expect(owners(findings[0].roots)).toEqual([a.pid, b.pid].sort());
  });

  describe('as another user', () => {
    skipUnless(process.getuid() === 0, 'only root can become another user');
    const snapshotUnprivileged = async () => {
      // The checkout may be in a directory that only root can enter, so the user changes after loading.
      const script = `
        const { withMonitor } = await import(${JSON.stringify(new URL('../../../dist/collector/watch/with-monitor.js', import.meta.url))});
        const { report } = await import(${JSON.stringify(new URL('../../../dist/tui/reports/formats.js', import.meta.url))});
        process.setuid(1);
        console.log(report(await withMonitor([process.argv[1]], { stuckAfter: 0 }, (monitor) => monitor.snapshot()), { format: 'text' }));`;
      return execFileSync(process.execPath, ['--input-type=module', '-e', script, world.stage.uri], {
        encoding: 'utf8',
      });
    };

    test('without permission, the slices show no progress and the blind spot is named', async () => {
      await stage('motion-deadlock');
      await settled(world.stage.uri, 'deadlock');
      const text = await snapshotUnprivileged();
      expect(text).toMatch(/^STUCK {2}The 10 processes .* make no progress/);
      expect(text).toMatch(/slice 3 +stalled +stalled +stalled/);
      expect(text).toContain('no permission to read process memory');
    });

    test('without permission, a deadlock across segments is still found', async () => {
      await stage('cross-segment');
      expect(await snapshotUnprivileged()).toMatch(/^DEADLOCK[^]*inferred/);
    });
  });

  test(
    'healthy, slow and skewed joins never look deadlocked or stuck in 500 looks',
    { timeout: 900_000 },
    async () => {
      await createTables(world.stage);
      await world.stage.admin.query(
        "create function slow(id int) returns int immutable language plpgsql as 'begin if id % 40000 = 0 then perform pg_sleep(0.7); end if; return id; end'",
      );
      const workload = [
        'select count(*) from facts f join dim d on f.k = d.k join lookup l on l.v = f.id',
        'select count(*) from facts f join lookup l on slow(f.id) = l.v',
        'with c as (select slow(id) id, k from facts) select count(*) from c c1 join c c2 on c1.id = c2.k',
        'select sum(n) from (select row_number() over (order by slow(v)) n from lookup) s',
        'select count(*) from facts f where f.id > all (select slow(v) from lookup l where l.v < 3 + f.k) and f.id % 100000 = 0',
      ];
      let running = true;
      const variants = [
        '-c gp_interconnect_fc_method=loss',
        '-c gp_interconnect_fc_method=capacity',
        '-c gp_interconnect_type=tcp',
      ];
      const clients = variants.map(async (options, first) => {
        const actor = await (
          await world.stage.actor('healthy', { options })
        ).run('set optimizer = off', 'set gp_cte_sharing = on');
        for (let turn = first; running; turn++) await actor.run(workload[turn % workload.length]);
      });
      // A shorter gap than the product's lets more passing waits look lasting, so it is the harder test.
      const gapMillis = process.env.FULL_GAP ? LOOK_GAP_MILLIS : 50;
      let withWaits = 0;
      try {
        await watch(world.stage.uri, async (monitor) => {
          for (let looks = 0; looks < 500; await sleep(gapMillis)) {
            const verdict = await monitor.next();
            expect(
              verdict.findings
                .filter(({ kind, stuck }) => stuck || kind !== 'blocked')
                .map(() => report(verdict, { format: 'text' })),
            ).toEqual([]);
            if (verdict.queries.length > 0) looks++;
            if (verdict.nodes.some(({ wait }) => wait?.kind.startsWith('motion'))) withWaits++;
          }
        });
      } finally {
        running = false;
        await Promise.all(clients);
      }
      expect(withWaits).toBeGreaterThan(100);
    },
  );

  test('the demo stages the real thing', async () => {
    const { stdout, stderr } = await waitgraph(['demo', 'motion-deadlock'], { GPHOME: process.env.GPHOME });
    expect([stdout, stderr]).toEqual([
      expect.stringMatching(/^DEADLOCK {2}Motion deadlock/),
      expect.not.stringContaining('capture'),
    ]);
  });
});

describe('a cluster with the global deadlock detector on', () => {
  const world = useGreenplum({ gp_enable_global_deadlock_detector: 'on' });

  test('updates across segments are a deadlock that the engine will end in time', async () => {
    await world.stage.admin.query(
      'create table t(id int, v int) distributed by (id); insert into t values (1, 0), (2, 0)',
    );
    const update = (id) => `update t set v = 1 where id = ${id}`;
    const [a, b] = [
      await analyst(world.stage, 'begin', update(1)),
      await analyst(world.stage, 'begin', update(2)),
    ];
    await a.block(update(2));
    await b.block(update(1));
    const { findings } = await snapshot(world.stage.uri);
    expect(findings).toMatchObject([
      { kind: 'deadlock', engineResponse: expect.stringContaining('within 2m') },
    ]);
    expect(findings[0].summary).toContain('row (0,1) of table public.t');
  });
});

describe('a cluster with resource groups', () => {
  const hasControlGroups = existsSync('/sys/fs/cgroup/cpu/gpdb');
  skipUnless(
    hasControlGroups,
    "resource groups need Greenplum's cgroup v1 directories, owned by the server's user",
  );
  const world = hasControlGroups && useGreenplum({ gp_resource_manager: 'group' });

  test('a full group is an any-wait, and can close a cycle with a lock', async () => {
    const { admin } = world.stage;
    await admin.query(
      'create resource group narrow with (concurrency = 2, cpu_rate_limit = 10, memory_limit = 10)',
    );
    await admin.query(`create role grouped login password '${world.server.password}' resource group narrow`);
    const grouped = () => world.stage.actor('grouped', { user: 'grouped' });
    const [a, b, c] = [await grouped(), await grouped(), await grouped()];
    await c.run('select pg_advisory_lock(1)');
    await Promise.all([a.run('begin'), b.run('begin')]);
    c.start('select 1');
    const verdict = await settled(world.stage.uri, 'blocked');
    expect(shapes(verdict, { a, b, c })).toEqual([{ kind: 'blocked', roots: ['a', 'b'], blocked: ['c'] }]);
    expect(waitsOf(verdict)[`pid ${c.pid}`]).toMatchObject({
      needs: 'any',
      what: 'a slot in resource group narrow',
    });

    await a.block('select pg_advisory_lock(1)');
    expect(shapes(await snapshot(world.stage.uri), { a, b, c })).toEqual([
      { kind: 'blocked', roots: ['b'], blocked: ['a', 'c'] },
    ]);
    await b.block('select pg_advisory_lock(1)');
    expect(shapes(await snapshot(world.stage.uri), { a, b, c })).toEqual([
      { kind: 'deadlock', roots: ['a', 'b', 'c'], blocked: [] },
    ]);
  });
});

describe('a stripped installation', () => {
  skipUnless(findGreenplum(), 'GPHOME is not set');

  test('shows stalled slices and a blind spot, and the deadlock once the debug file is installed', async () => {
    const { programs, debugFile } = strippedGreenplum();
    const server = new ScratchGreenplum(programs);
    onTestFinished(() => server.remove());
    await server.start();
    const stage = await Stage.open(server, 'stripped');
    await sampleNamed('motion-deadlock').stage(stage);

    const text = async () => (await waitgraph(['snapshot', stage.uri, '--stuck-after', '0s'])).stdout;
    await expect.poll(text).toMatch(/^STUCK .* make no progress[^]*slice 3 +stalled[^]*no symbols/);
    cpSync(debugFile, join(programs, 'postgres.debug'));
    expect(await text()).toMatch(/^DEADLOCK/);
  });
});
