import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach } from 'vitest';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { createTables } from '../../dist/samples/mariadb-hangs.js';
import { MariadbStage } from '../../dist/samples/mariadb-stage.js';
import { findMariadb, ScratchMariadb } from '../../dist/samples/scratch-mariadb.js';
import { skipUnless } from './servers.js';

/** The ways in which a server can be set up to show its metadata locks. */
export const SET_UPS = {
  'default settings': {},
  'the instrument': {
    'performance-schema': 1,
    'performance-schema-instrument': 'wait/lock/metadata/sql/mdl=ON',
  },
  'the plugin': { 'plugin-load-add': 'metadata_lock_info' },
};

/** One scratch server for the enclosing suite, and for each test a database with `orders` and `customers`. */
export function useMariadb(settings) {
  const world = {};
  let databases = 0;
  skipUnless(findMariadb(), 'no MariaDB server is installed');
  if (!findMariadb()) return world;
  beforeAll(() => (world.server = new ScratchMariadb(findMariadb(), settings)).start());
  afterAll(() => world.server.remove());
  beforeEach(async () => {
    world.stage = await MariadbStage.open(world.server, `test${++databases}`);
    await createTables(world.stage);
    return () => world.stage.close();
  });
  return world;
}

/** For hangs that stand still. */
export const quickSnapshot = (uri) =>
  withMonitor([uri], { lookGapMillis: 120 }, (monitor) => monitor.snapshot());

/** InnoDB dates a transaction to the second. */
export const nextSecond = () => sleep(1020 - (Date.now() % 1000));

/** Runs steps such as `a BEGIN` in order, each until it has ended or waits. Returns the sessions by letter. */
export async function play(stage, steps) {
  const actors = {};
  for (const step of steps) {
    const actor = (actors[step[0]] ??= await stage.session());
    await actor.attempt(step.slice(2));
    if (!actor.isBusy && (await actor.outcome)) throw await actor.outcome;
  }
  return actors;
}

/** Returns once each of these has ended its statement or waits, and has stayed so for a moment. */
export async function untilCalm(stage, actors) {
  for (let calm = 0, last; calm < 3; await sleep(10)) {
    const states = [];
    for (const actor of actors)
      states.push(!actor.isBusy ? 'done' : (await stage.waits(actor.pid)) ? 'waits' : 'runs');
    calm = !states.includes('runs') && states.join() === last ? calm + 1 : 0;
    last = states.join();
  }
}

/** Runs a remedy exactly as printed, and returns those of the waiters whose statements then succeed. */
export async function freedBy(stage, { commands, steps }, actors) {
  const waiters = actors.filter(({ isBusy }) => isBusy);
  for (const { text } of commands) await stage.admin.query(text);
  const terminated = steps
    .filter(({ action }) => action === 'terminate')
    .map(({ target }) => target.backend.pid);
  while (
    (await stage.rows(`SELECT 1 FROM information_schema.PROCESSLIST WHERE ID IN (${[0, ...terminated]})`))
      .length > 0
  )
    await sleep(5);
  await untilCalm(stage, waiters);
  const targets = steps.map(({ target }) => target.backend?.pid);
  const ended = waiters.filter(({ isBusy, pid }) => !isBusy && !targets.includes(pid));
  const outcomes = await Promise.all(ended.map(({ outcome }) => outcome));
  return ended.filter((_, index) => outcomes[index] === null);
}
