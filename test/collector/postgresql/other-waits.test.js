import { beforeEach, describe, expect, test } from 'vitest';
import { EVENT_CLASSES } from '../../../dist/collector/engines/wait-kinds.js';
import { judgeLooks } from '../../../dist/samples/capture.js';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { pinPage } from '../../../dist/samples/postgres-unseen.js';
import { versionOf } from '../../support/advice.js';
import { blocked, guarded } from '../../support/answers.js';
import { builtInEvents, EVENT_CLASS, loadInternals } from '../../support/internals.js';
import {
  apply,
  childrenOf,
  hostPid,
  needsPrograms,
  nodeOf,
  shapes,
  snapshot,
  useFreezer,
  usePostgres,
  watch,
  withSqlAlone,
} from '../../support/servers.js';

const world = usePostgres();
const freeze = useFreezer();
const UPDATE = 'update t set v = 1 where id = 1';
const look = () => snapshot(world.stage.uri);
const rowsOf = async (sql) => (await world.stage.admin.query(sql)).rows;
const commandsOf = ({ findings }) =>
  findings[0].remedies.flatMap(({ commands }) => commands.map(({ text }) => text));

needsPrograms('gcc');
beforeEach(async () => {
  await createTable(world.stage);
  await loadInternals(world.stage);
});

describe('the table of wait events', () => {
  const unruled = (events) => events.filter((event) => !EVENT_CLASSES.of(event));

  test('has a rule for each in pg_wait_events', async (context) => {
    context.skip((await versionOf(world.stage)) < 170000, 'pg_wait_events came with PostgreSQL 17');
    const events = await rowsOf('select type, name from pg_wait_events');
    expect(events.length).toBeGreaterThan(250);
    expect(unruled(events)).toEqual([]);
  });

  test("has a rule for each that the server's binary can name", async () => {
    const { activity, client, ipc, timeout, io } = EVENT_CLASS;
    const events = await builtInEvents(world.stage, [activity, client, ipc, timeout, io]);
    expect(events.length).toBeGreaterThan(120);
    expect(unruled(events)).toEqual([]);
  });

  test('an event with no rule is an unknown wait if the kernel says that it stands still, or it blocks others', async () => {
    const a = await world.stage.session('a', 'begin', UPDATE);
    a.start(`select wait_as(${(EVENT_CLASS.ipc << 24) + 999})`);
    await world.stage.untilWaiting('IPC');
    const verdict = await look();
    expect(shapes(verdict, { a })).toEqual(blocked(['unknown'], ['a']));
    expect(nodeOf(verdict, a).wait).toMatchObject({ kind: 'unknown', what: 'IPC/unknown wait event' });
    expect(await withSqlAlone(world.stage.uri)).toMatchObject({
      findings: [],
      blindSpots: [{ minor: true }],
    });
    const b = await (await world.stage.actor('b')).block(UPDATE);
    expect(shapes(await withSqlAlone(world.stage.uri), { a, b })).toEqual(blocked(['unknown'], ['a', 'b']));
  });
});

describe('buffer pins', () => {
  const vacuum = async () => {
    const b = (await world.stage.actor('b')).start('vacuum freeze t');
    await world.stage.untilWaiting('BufferPin');
    return b;
  };

  test('a session with no open scan, or one on another table, is no candidate', async () => {
    await world.stage.session('reader', 'begin', 'table t');
    await world.stage.session('other', 'begin', 'declare c cursor for table pg_class', 'fetch 1 from c');
    const a = await pinPage(world.stage, 'a');
    const b = await vacuum();
    const verdict = await look();
    expect(shapes(verdict, { a, b })).toEqual(blocked(['a'], ['b']));
    expect(verdict.findings[0].summary).toMatch(/\(inferred\)\.$/);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    expect(await b.outcome).toBeNull();
  });

  test('of several candidates none is accused, and it is a deadlock only if it is one with each', async () => {
    const a = await pinPage(world.stage, 'a');
    const c = await world.stage.session('c', 'begin isolation level repeatable read', 'table t');
    const b = await vacuum();
    const listed = await look();
    expect(listed.findings[0].summary).toMatch(/which is up to one of pid \d+ and pid \d+/);
    expect(commandsOf(listed)).toEqual([guarded('cancel', b)]);

    await c.block('analyze t');
    const doubtful = await look();
    expect(shapes(doubtful, { a, b, c })).toEqual(blocked(['a'], ['b', 'c']));
    expect(commandsOf(doubtful)).toEqual([guarded('cancel', b)]);

    await a.block('analyze t');
    const certain = await look();
    expect(shapes(certain, { a, b, c })).toEqual([{ kind: 'deadlock', roots: ['a', 'b', 'c'], blocked: [] }]);
    expect(commandsOf(certain)[0]).toEqual(guarded('cancel', b));
  });
});

describe('safe snapshots', () => {
  const defer = async () => {
    const b = await world.stage.session('b', 'begin isolation level serializable read only deferrable');
    b.start('table t');
    await world.stage.untilWaiting('SafeSnapshot');
    return b;
  };

  test('wait for serializable writers, which may wait for them', async () => {
    await world.stage.session('bystander', 'begin', 'update t set v = 1 where id = 2');
    const a = await world.stage.session('a', 'begin isolation level serializable', UPDATE);
    const b = await world.stage.session(
      'b',
      'select pg_advisory_lock(1)',
      'begin isolation level serializable read only deferrable',
    );
    b.start('table t');
    await world.stage.untilWaiting('SafeSnapshot');
    expect(shapes(await look(), { a, b })).toEqual(blocked(['a'], ['b']));
    await a.block('select pg_advisory_lock(1)');
    expect((await look()).findings).toMatchObject([
      { kind: 'deadlock', engineResponse: 'PostgreSQL will not detect this.' },
    ]);
  });

  test('wait for a prepared writer', async () => {
    await world.stage.session('a', 'begin isolation level serializable', UPDATE, "prepare transaction 'w'");
    const b = await defer();
    const verdict = await look();
    expect(shapes(verdict, { b })).toEqual(blocked(['prepared'], ['b']));
    await apply(world.stage, verdict.findings[0].remedies[0]);
    expect(await b.outcome).toBeNull();
  });
});

describe('server processes', () => {
  test('CHECKPOINT waits for a stopped checkpointer, which is resumed and never terminated', async () => {
    const [{ pid }] = await rowsOf("select pid from pg_stat_activity where backend_type = 'checkpointer'");
    freeze(hostPid(pid));
    const a = (await world.stage.actor('a')).start('checkpoint');
    await world.stage.untilWaiting('CheckpointStart');
    const verdict = await look();
    expect(shapes(verdict, { a })).toEqual(blocked(['checkpointer'], ['a']));
    expect(commandsOf(verdict)).toEqual([`kill -CONT ${hostPid(pid)}`]);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    expect(await a.outcome).toBeNull();
  });

  test.for(['stopped', 'blocked on its client'])(
    'a signal barrier waits for a backend that is %s',
    async (how, context) => {
      context.skip(
        (await versionOf(world.stage)) < 150000,
        'DROP DATABASE uses a signal barrier since PostgreSQL 15',
      );
      await world.stage.admin.query('create database doomed');
      await world.stage.session('bystander', 'begin', UPDATE);
      const a = await world.stage.actor('a');
      if (how === 'stopped') freeze(hostPid(a.pid));
      else a.start("select repeat('x', 50000000)").client.connection.stream.pause();
      if (how !== 'stopped') await expect.poll(async () => (await look()).findings).toHaveLength(1);
      const b = (await world.stage.actor('b')).start('drop database doomed');
      await world.stage.untilWaiting('ProcSignalBarrier');
      const verdict = await look();
      expect(shapes(verdict, { a, b })).toEqual(
        how === 'stopped' ? blocked(['a'], ['b']) : blocked(['client'], ['a', 'b']),
      );
      await apply(world.stage, verdict.findings[0].remedies[0]);
      expect(await b.outcome).toBeNull();
    },
  );
});

describe("the operating system's view", () => {
  test('a holder in uninterruptible sleep is named as such, and no signal is advised', async () => {
    const a = (await world.stage.session('a', 'begin', UPDATE)).start('select sleep_uninterruptibly()');
    const b = await (await world.stage.actor('b')).block(UPDATE);
    const verdict = await look().finally(() => process.kill(childrenOf(hostPid(a.pid))[0].pid, 'SIGKILL'));
    expect(shapes(verdict, { a, b })).toEqual(blocked(['a'], ['b']));
    expect(verdict.findings[0].summary).toContain('is stuck in uninterruptible I/O');
    expect(commandsOf(verdict)).toEqual([]);
  });

  test('a stopped backend that nobody waits for is still named', async () => {
    const a = (await world.stage.actor('a')).start('select pg_sleep(60)');
    await world.stage.untilWaiting('PgSleep');
    const thaw = freeze(hostPid(a.pid));
    expect(await look().finally(thaw)).toMatchObject({
      findings: [],
      blindSpots: [{ fix: `resume it: kill -CONT ${hostPid(a.pid)}` }],
    });
  });
});

test('the holder of a lightweight lock is named on evidence alone', async () => {
  const innocent = (await world.stage.actor('innocent')).start('select pg_sleep(60)');
  const a = (await world.stage.actor('a')).start('select stop_holding_oid_lock()');
  const resume = () => process.kill(hostPid(a.pid), 'SIGCONT');
  world.stage.onClose(async () => resume());
  await expect.poll(async () => nodeOf(await look(), a).activity).toBe('stopped');
  freeze(hostPid(innocent.pid));
  const [b, c] = [await world.stage.actor('b'), await world.stage.actor('c')];
  b.start('create table x()');
  c.start('create table y()');
  await world.stage.untilWaiting('OidGen', 2);

  const { verdict, looks } = await watch(world.stage.uri, async (monitor) => ({
    verdict: await monitor.snapshot(),
    looks: monitor.looks,
  }));
  expect(shapes(verdict, { a, b, c })).toEqual(blocked(['a'], ['b', 'c']));
  expect(nodeOf(verdict, b).wait).toMatchObject({
    kind: 'lwlock',
    what: 'lightweight lock OidGen',
    evidence: 'inferred',
  });
  expect(commandsOf(verdict)).toEqual([`kill -CONT ${hostPid(a.pid)}`]);

  // A running process that happened to be inside some other lock when it was read.
  const [earlier, now] = looks.map(({ instances }) =>
    instances[0].backends.find(({ pid }) => pid === innocent.pid),
  );
  Object.assign(earlier.process, { state: 'R' });
  Object.assign(now.process, { state: 'R', interrupts: { heldOff: true, barrierPending: false } });
  expect(shapes(judgeLooks(looks), { a, b, c })).toEqual(blocked(['a'], ['b', 'c']));

  for (const { process } of looks.flatMap(({ instances }) => instances[0].backends))
    delete process?.interrupts;
  expect(shapes(judgeLooks(looks), { a, b, c })).toEqual(blocked(['unknown'], ['b', 'c']));
  resume();
  expect(await b.outcome).toBeNull();
});
