import { coordinatesSessions } from '../../agent/engines/postgresql/family/drivers.js';
import { InputError } from '../../agent/errors.js';
import type { Hold, HoldRequest, StopPoint, StopRequest } from '../../agent/holds/hold-schema.js';
import type { ProbeHost } from '../../agent/probes/host.js';
import { Catalog } from '../../agent/engines/postgresql/sql/catalog.js';
import { count } from '../../collector/text/words.js';
import { holdAmong, scriptsOf } from '../../collector/tracing/hosts.js';
import { lockStatement } from '../../collector/tracing/lock-request.js';
import { behind } from '../../collector/tracing/pile-up.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { WatchLoop } from '../../collector/watch/loop.js';
import { LOOK_GAP_MILLIS } from '../../collector/watch/monitor.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { holdingLine, pileUpLines, releasedLine } from '../../tui/reports/hold.js';
import { armedLine } from '../../tui/reports/trace.js';
import { probeHosts } from './probe-hosts.js';
import { untilInterrupted, withSelection, type ProbeOptions } from './with-selection.js';

interface HoldOptions extends ProbeOptions {
  onRelease?: boolean;
  onAcquire?: boolean;
  onMotion?: 'send' | 'recv' | 'eos';
  for: number;
  count?: number;
  wait: number;
  lockTimeout: number;
}

const OBJECTS = ['relation', 'advisory'] as const;
const PROCESSES = ['pid', 'session', 'application'] as const;

export function hold(server: string | undefined, options: HoldOptions): Promise<void> {
  const moment =
    options.onMotion ?? (options.onRelease ? 'release' : options.onAcquire ? 'acquire' : undefined);
  return moment ? stopAt(moment, server, options) : takeLock(server, options);
}

async function takeLock(server: string | undefined, options: HoldOptions): Promise<void> {
  const misplaced = ([...PROCESSES, 'type', 'slice', 'segment', 'profile', 'process', 'count'] as const).find(
    (name) => options[name],
  );
  if (misplaced) throw new InputError(`--${misplaced} needs --on-release, --on-acquire or --on-motion`);
  const [object, ...others] = [...(options.relation ?? []), ...(options.advisory ?? [])];
  if (!object) throw new InputError('a hold needs a target: --relation or --advisory');
  if (others.length > 0 || (options.mode ?? []).length > 1)
    throw new InputError('a hold takes one lock in one mode; start another for the next');
  const catalog = new Catalog(server ?? '');
  const lock = await lockStatement(catalog, object, options.mode?.[0]).finally(() => catalog.close());
  if (options.printScript) return void process.stdout.write(`${lock.statement};\n`);
  await run(await probeHosts(server, options), server ?? '', options, {
    kind: 'lock',
    target: catalog.target,
    ...lock,
    patienceMillis: options.lockTimeout,
    leaseMillis: options.for,
  });
}

async function stopAt(moment: StopPoint, server: string | undefined, options: HoldOptions): Promise<void> {
  const misplaced = options.onMotion && ([...OBJECTS, 'type', 'mode'] as const).find((name) => options[name]);
  if (misplaced) throw new InputError(`--${misplaced} selects locks, so it does not go with --on-motion`);
  const targets = options.onMotion ? PROCESSES : [...OBJECTS, ...PROCESSES];
  if (!options.process && !targets.some((name) => options[name]))
    throw new InputError(`a hold needs a target: one of ${targets.map((name) => `--${name}`).join(', ')}`);

  await withSelection(server, options, 'hold', async (resolved, catalog, hosts) => {
    catalog?.close();
    // The coordinator's backend receives too, but is caught only when it is asked for.
    if (options.onMotion && !options.segment && !options.slice && 'instances' in resolved.subject) {
      for (const instance of resolved.subject.instances)
        instance.onlyForSessions = coordinatesSessions(instance);
    }
    const request: StopRequest = {
      kind: 'stop',
      ...resolved,
      moment,
      count: options.count ?? 1,
      patienceMillis: options.wait,
      leaseMillis: options.for,
    };
    if (!options.printScript) return run(hosts, catalog && (server ?? ''), options, request);
    process.stdout.write(await scriptsOf(hosts, request));
  });
}

async function run(
  hosts: ProbeHost[],
  server: string | undefined,
  options: HostOptions,
  request: HoldRequest,
): Promise<void> {
  const write = (text: string): void => void process.stdout.write(text);
  const held = new Map<number, Hold>();
  const ended = new AbortController();
  let isWatching = false;
  try {
    await holdAmong(
      hosts,
      request,
      (event) => {
        if (event.event === 'armed') {
          const { count: wanted, moment } = request as StopRequest;
          write(armedLine(event, `to stop ${count(wanted, 'process')} on ${moment}`));
        } else if (event.event === 'released') {
          held.delete(event.hold.pid);
          write(releasedLine(event));
        } else {
          held.set(event.hold.pid, event.hold);
          write(holdingLine(event.hold));
          // The hold does not depend on the view of who waits.
          if (server !== undefined && !isWatching)
            showPileUps(server, options, held, write, ended.signal).catch(() => undefined);
          isWatching = true;
        }
      },
      untilInterrupted(),
    );
  } finally {
    ended.abort();
  }
}

function showPileUps(
  server: string,
  options: HostOptions,
  held: Map<number, Hold>,
  write: (text: string) => void,
  signal: AbortSignal,
): Promise<void> {
  const known = new Map<Hold, Set<string>>();
  return withMonitor([server], options, async (monitor) => {
    for await (const verdict of new WatchLoop(monitor, LOOK_GAP_MILLIS).verdicts(signal)) {
      for (const one of held.values()) {
        const waiters = behind(verdict, one);
        const before = known.get(one) ?? new Set();
        const arrivals = waiters.filter(({ id }) => !before.has(id));
        if (arrivals.length > 0 || waiters.length !== before.size)
          write(pileUpLines(one, waiters.length, arrivals, Date.now()));
        known.set(one, new Set(waiters.map(({ id }) => id)));
      }
    }
  });
}
