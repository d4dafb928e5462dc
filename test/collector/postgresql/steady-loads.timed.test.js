import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { abridged } from '../../../dist/collector/recording/abridge.js';
import { snapshot } from '../../../dist/index.js';
import { track } from '../../../dist/samples/capture.js';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { extraStage, usePostgres, watch } from '../../support/servers.js';
import { snapshotOf } from '../../support/snapshots.js';
import { takeTurns } from '../../support/steady-loads.js';

const world = usePostgres({ max_connections: 100 });
const LOOKS = Number(process.env.STEADY_LOOKS ?? 26);
/** A snapshot that starts later could run out of looks. */
const LAST_LOOKS = 10;

const LOADS = [
  [5, 450, 'row', 'idles', 'contended'],
  [7, 280, 'row', 'sleeps', 'contended'],
  [4, 900, 'row', 'one statement', 'contended'],
  [3, 3000, 'table', 'sleeps', 'contended'],
  [2, 2000, 'advisory', 'one statement', 'contended'],
  [3, 1200, 'session advisory', 'idles', 'contended'],
  // These can bring one client round for every look.
  [5, 50, 'session advisory', 'idles', 'ok'],
  [2, 250, 'advisory', 'sleeps', 'ok'],
  [2, 20, 'table', 'sleeps', 'ok'],
].map(([clients, turnMillis, lock, holder, status]) => ({ clients, turnMillis, lock, holder, status }));

/** The look as it would be if the server had only this database's sessions. */
function within(database, look) {
  const [instance] = look.instances;
  const backends = instance.backends.filter((backend) => backend.database === database);
  const locks = instance.locks.filter(({ pid }) => backends.some((backend) => backend.pid === pid));
  return { ...look, instances: [{ ...instance, backends, locks }] };
}

/** The same, beside ten sessions whose work is new in every look, which is what makes a recorder abridge. */
function amidBriefWork(look) {
  const [instance] = look.instances;
  const times = { transactionStartedAt: instance.clock, queryStartedAt: instance.clock };
  const brief = Array.from({ length: 10 }, (_, index) => ({
    ...instance.backends[0],
    ...times,
    pid: index + 1,
    state: 'active',
    waitEvent: null,
  }));
  return { ...look, instances: [{ ...instance, backends: [...instance.backends, ...brief] }] };
}

const findingsIn = (looks) =>
  track(looks).map(({ verdict }) => verdict.findings.map(({ summary, hints }) => [summary, hints]));

/** It abridges the looks with a finding too, which a recorder does not. */
const allAbridged = (looks) =>
  looks.map((look, at) => (looks[at + 1] ? abridged(looks[at - 1], look, looks[at + 1]) : look));

test(
  'a steady load has one status in every snapshot, is one incident at most in a watch, and replays so',
  { timeout: 3_600_000 },
  async () => {
    for (const [index, load] of LOADS.entries())
      await takeTurns(await extraStage(world.server, `load${index}`), load);
    await sleep(4000);
    const seen = [];
    await watch(world.stage.uri, async (monitor) => {
      for (; seen.length < LOOKS; await sleep(500)) seen.push((await monitor.next()) && monitor.looks.at(-1));
    });
    for (const [index, load] of LOADS.entries()) {
      const looks = seen.map((look) => within(`load${index}`, look));
      const snapshots = looks.slice(0, -LAST_LOOKS).map((_, from) => snapshotOf(looks.slice(from)));
      const odd = snapshots.filter(({ status }) => status !== load.status).map(({ headline }) => headline);
      expect.soft(odd, JSON.stringify(load)).toEqual([]);

      const events = track(looks.filter((_, at) => at % 2 === 0)).flatMap(({ alerts }) =>
        alerts.map(({ event, incident }) => `${event} ${incident.finding.kind}`),
      );
      expect
        .soft(load.status === 'ok' ? [[]] : [[], ['opened contended']], JSON.stringify(load))
        .toContainEqual(events);

      for (const step of [1, 2]) {
        const busy = looks.filter((_, at) => at % step === 0).map(amidBriefWork);
        expect(allAbridged(busy)).not.toEqual(busy);
        expect.soft(findingsIn(allAbridged(busy)), JSON.stringify(load)).toEqual(findingsIn(busy));
      }
    }
  },
);

test('a snapshot looks on until a slow turn ends, and blames a holder whose turn does not', async () => {
  const { stage } = world;
  const other = await extraStage(world.server, 'hang');
  await createTable(other);
  const job = 'begin; lock t; select pg_sleep(60); commit';
  const a = (await other.actor('app')).start(job);
  await other.untilWaiting('PgSleep');
  await sleep(1000);
  await (await other.actor('app')).block(job);
  const hang = await snapshot(stage.uri);
  expect([hang.status, hang.headline]).toEqual(['stuck', expect.stringContaining(`pid ${a.pid} `)]);

  await other.admin.query(
    "select pg_cancel_backend(pid) from pg_stat_activity where application_name = 'app'",
  );
  await takeTurns(stage, { clients: 3, turnMillis: 2000, lock: 'table', holder: 'one statement' });
  await stage.until(
    "select from pg_stat_activity where wait_event = 'PgSleep' and now() - query_start > '2.1s'",
  );
  expect((await snapshot(stage.uri)).status).toBe('contended');
});
