import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { temporaryDirectory } from '../../support/cli.js';
import { isStopped, needsProbes, prober, signal } from '../../support/probes.js';
import { usePostgres } from '../../support/servers.js';

const SESSIONS = Number(process.env.TRACE_SESSIONS ?? 30);
/** The server keeps 63 bytes of a name, but not in its copy of the client's request. */
const LONG_NAME = 'long '.repeat(15);

needsProbes();
const world = usePostgres();
const connect = (application_name) =>
  world.server.connect({ database: world.stage.database, application_name });
const arm = (...filters) => prober().arm('trace', world.stage.uri, '--format', 'json', ...filters);

/** Connects, takes two locks and leaves. */
async function visit(application) {
  const client = await connect(application);
  await client.query('select pg_advisory_xact_lock_shared(7) from t limit 1');
  await client.end();
  return client.processID;
}

test('--application has every lock of the short sessions that connect later, and no others', async () => {
  await createTable(world.stage);
  const [named, all] = [await arm('--application', 'job', '--application', LONG_NAME), await arm('--all')];
  const pids = [];
  for (let round = 0; round < SESSIONS / 2; round++)
    pids.push(...(await Promise.all(['job', LONG_NAME, 'jobs', undefined].map(visit))).slice(0, 2));
  for (const trace of [named, all]) expect((await trace.interrupt()).stderr).toMatch(/ 0 lost/);

  const count = (kind, object) =>
    named.events().filter((one) => one.event === kind && one.object === object).length;
  for (const object of [`database ${world.stage.database}`, 'table public.t', 'advisory lock 7'])
    expect([object, count('get', object), count('release', object)]).toEqual([
      object,
      pids.length,
      pids.length,
    ]);
  const story = (events) =>
    events.map(({ pid, event, key, mode }) => `${pid} ${event} ${key} ${mode}`).sort();
  expect(story(named.events())).toEqual(story(all.events().filter(({ pid }) => pids.includes(pid))));
});

test('events that are still on their way when the trace is ended are not lost', async () => {
  const trace = await arm('--application', 'job', '--advisory', '7');
  // These are more than the pipe from bpftrace holds, and fewer than the kernel's buffer does.
  signal(trace.child.pid, 'SIGSTOP');
  try {
    const client = await connect('job');
    await client.query('select pg_advisory_lock(7), pg_advisory_unlock(7) from generate_series(1, 3000)');
    await client.end();
    signal(trace.child.pid, 'SIGINT');
  } finally {
    signal(trace.child.pid, 'SIGCONT');
  }
  expect((await trace.ended).stderr).toMatch(/^6000 events, 0 lost/m);
});

test('a bpftrace that does not end is killed, and the trace says that its count is not whole', async () => {
  const hangsAtExit = join(temporaryDirectory(), 'bpftrace');
  const script = [
    '#!/bin/bash',
    "trap 'kill -KILL $!; exec sleep 600' INT",
    `${process.env.WAITGRAPH_BPFTRACE || 'bpftrace'} "$@" <&0 & wait $!`,
  ];
  writeFileSync(hangsAtExit, script.join('\n'), { mode: 0o755 });
  const trace = await prober({ WAITGRAPH_BPFTRACE: hangsAtExit }).arm(
    'trace',
    world.stage.uri,
    '--advisory',
    '7',
  );
  const [bpftrace] = trace.helpers();
  expect(await trace.interrupt()).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('more events may be lost than were counted'),
  });
  expect(existsSync(`/proc/${bpftrace}`)).toBe(false);
});

test("a login's wait is shown while it lasts, unless the login is waitgraph's own", async () => {
  const traces = [await arm('--application', 'job'), await arm()];
  const holder = await world.stage.session('holder', 'begin', 'lock pg_authid');
  const own = connect('waitgraph');
  const waiters = async () => (await holder.client.query('select from pg_locks where not granted')).rowCount;
  let job;
  try {
    await expect.poll(waiters).toBeGreaterThan(0);
    job = connect('job');
    // Objects are named through a connection that may be waiting too.
    for (const trace of traces)
      await expect.poll(trace.events).toContainEqual(expect.objectContaining({ event: 'wait' }));
  } finally {
    await holder.run('commit');
    for (const client of await Promise.all([own, job])) await client?.end();
  }
  const { processID } = await job;
  for (const trace of traces) {
    await trace.interrupt();
    const waits = trace.events().filter(({ event }) => event === 'wait' || event === 'grant');
    expect(waits.map(({ event, pid }) => [event, pid])).toEqual([
      ['wait', processID],
      ['grant', processID],
    ]);
  }
});

test('a hold by --application lets a session log in, and stops it at its first lock afterwards', async () => {
  await createTable(world.stage);
  const hold = await prober().arm('hold', world.stage.uri, '--on-release', '--application', 'job');
  const client = await connect('job');
  expect(isStopped(client.processID)).toBe(false);
  const answer = client.query('select from t');
  await expect.poll(() => isStopped(client.processID)).toBe(true);
  await hold.interrupt();
  await answer;
  await client.end();
});
