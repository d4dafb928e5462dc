import { execFileSync, spawnSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, beforeEach, inject, onTestFinished } from 'vitest';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { judgeLooks } from '../../dist/samples/capture.js';
import { findCitus, ScratchCitus } from '../../dist/samples/scratch-citus.js';
import { findGreenplum, ScratchGreenplum } from '../../dist/samples/scratch-greenplum.js';
import { findPostgres } from '../../dist/samples/scratch-postgres.js';
import { settledVerdict, Stage } from '../../dist/samples/stage.js';
import { ContainedPostgres } from './containers.js';
import { mayMakeNamespaces } from './namespaces.js';
import { CopiedPostgres } from './shared-initdb.js';

export function skipUnless(condition, reason) {
  beforeEach((context) => context.skip(!condition, reason));
}

export const isInstalled = (name) => spawnSync('sh', ['-c', 'command -v "$0"', name]).status === 0;

export function needsPrograms(...programs) {
  const missing = programs.filter((name) => !isInstalled(name));
  skipUnless(missing.length === 0, `not installed: ${missing.join(', ')}`);
}

/** One scratch server for the enclosing suite, and a fresh database for each test. */
export function useServer(programs, create, reason) {
  const world = {};
  let databases = 0;
  skipUnless(programs, reason);
  if (!programs) return world;
  beforeAll(() => (world.server = create()).start());
  afterAll(() => world.server.remove());
  beforeEach(async () => {
    world.stage = await Stage.open(world.server, `test${++databases}`);
    return () => world.stage.close();
  });
  return world;
}

/** The soak run has some files run again, with their server in a container and waitgraph on its node. */
export const IS_CONTAINED = Boolean(process.env.IN_A_CONTAINER);
let contained;

export function usePostgres(settings) {
  if (IS_CONTAINED) skipUnless(mayMakeNamespaces, 'namespaces need root');
  return useServer(
    (mayMakeNamespaces || !IS_CONTAINED) && findPostgres(),
    () =>
      IS_CONTAINED
        ? (contained = new ContainedPostgres(findPostgres(), settings))
        : new CopiedPostgres(inject('initdb'), settings),
    'no PostgreSQL server is installed',
  );
}

/** What to signal, or to read under /proc, for a pid that the server gave. */
export const hostPid = (pid) => (IS_CONTAINED ? contained.hostPid(pid) : pid);

/** For a test whose server must reach something on our loopback, or the other way round. */
export const needsOneNetwork = ({ skip }) => skip(IS_CONTAINED, 'a container has a loopback of its own');

export const useGreenplum = (settings, segments) =>
  useServer(
    findGreenplum(),
    () => new ScratchGreenplum(findGreenplum(), settings, segments),
    'GPHOME is not set',
  );

export function useCitus(settings) {
  const world = useServer(
    findCitus(),
    () => new ScratchCitus(findCitus(), settings),
    'Citus is not installed',
  );
  if (findCitus()) beforeEach(() => world.server.distribute(world.stage.database));
  return world;
}

/** Stops processes of a scratch server until the returned function is called, or the test ends. */
export function useFreezer() {
  const frozen = new Set();
  const thaw = () => {
    for (const pid of frozen) spawnSync('kill', ['-CONT', String(pid)]);
    frozen.clear();
  };
  afterEach(thaw);
  return (...pids) => {
    for (const pid of pids) {
      frozen.add(pid);
      process.kill(pid, 'SIGSTOP');
    }
    return thaw;
  };
}

export const childrenOf = (pid) =>
  execFileSync('ps', ['-o', 'pid=,args=', '--ppid', String(pid)], { encoding: 'utf8' })
    .trim()
    .split('\n')
    .map((line) => ({ pid: parseInt(line), title: line.trim() }));

export const watch = (servers, work) => withMonitor([servers].flat(), {}, work);
export const snapshot = (servers) => watch(servers, (monitor) => monitor.snapshot());
export const settled = (servers, finding) =>
  watch(servers, (monitor) => settledVerdict(monitor, { finding }));

/** Pids differ from run to run, so a process that no actor owns is named by its part. */
function processName({ backend, label, caller }) {
  if (backend.session === null && backend.type && backend.type !== 'client backend')
    return backend.type.replace(' apply', '');
  return caller ? 'far end' : label;
}

/** Findings with each node as its actor's letter, or else its label or kind; sorted, for comparison. */
export function shapes({ findings }, actors = {}) {
  const nameOf = (node) =>
    Object.keys(actors).find((letter) => actors[letter].pid === node.backend?.pid) ??
    (node.backend ? processName(node) : node.kind);
  return findings.map(({ kind, roots, blocked }) => ({
    kind,
    roots: roots.map(nameOf).sort(),
    blocked: blocked.map(nameOf).sort(),
  }));
}

/** Carries out a remedy exactly as printed. */
export async function apply(stage, { commands }) {
  for (const { shell, text } of commands) {
    if (shell) execFileSync('sh', ['-c', text]);
    else await stage.admin.query(text);
  }
}

/** Those of the sessions that waited for a lock and no longer do, once the server has come to rest. */
export async function wentOn(stage, waiters) {
  const ask = async () => {
    const { rows } = await stage.admin.query(
      `select pid, state, wait_event_type = 'Lock' and pg_blocking_pids(pid) <> '{}' as waits, query_start, wait_event
        from pg_stat_activity where pid = any ($1) order by pid`,
      [waiters.map(({ pid }) => pid)],
    );
    return rows.every(({ state, waits }) => waits || state !== 'active') ? rows : undefined;
  };
  for (let calm = 0, last; ; await sleep(15)) {
    const rows = await ask();
    calm = rows && JSON.stringify(rows) === JSON.stringify(last) ? calm + 1 : 0;
    last = rows;
    if (calm < 2) continue;
    const ended = waiters.filter(({ pid }) => !rows.some((row) => row.pid === pid && row.waits));
    const outcomes = await Promise.all(ended.map(({ outcome }) => outcome));
    return ended.filter((_, index) => outcomes[index] === null);
  }
}

export async function extraStage(server, database, options) {
  const stage = await Stage.open(server, database, options);
  onTestFinished(() => stage.close());
  return stage;
}

/** A look as someone without access to the server's host would take it. */
export function withoutHost(seen) {
  const look = structuredClone(seen);
  for (const instance of look.instances) {
    delete instance.postmaster;
    for (const backend of instance.backends) delete backend.process;
  }
  return look;
}

export const withSqlAlone = (servers) =>
  watch(servers, async (monitor) => (await monitor.snapshot()) && judgeLooks(monitor.looks.map(withoutHost)));

export const nodeOf = ({ nodes }, { pid }) => nodes.find(({ backend }) => backend?.pid === pid);
