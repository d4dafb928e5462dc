import type { Hold, HoldRequest, StopRequest } from '../../agent/holds/hold-schema.js';
import { LOCAL_HOST, type ProbeHost } from '../../agent/probes/host.js';
import { count } from '../../collector/text/words.js';
import { holdAmong, scriptsOf } from '../../collector/tracing/hosts.js';
import {
  lockRequestOf,
  momentOf,
  stopRequestOf,
  type WantedHold,
} from '../../collector/tracing/hold-request.js';
import { behind } from '../../collector/tracing/pile-up.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { WatchLoop } from '../../collector/watch/loop.js';
import { LOOK_GAP_MILLIS } from '../../collector/watch/monitor.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import {
  holdEventAsJson,
  holdingLine,
  passedLine,
  pileUpLines,
  releasedLine,
} from '../../tui/reports/hold.js';
import { armedLine } from '../../tui/reports/trace.js';
import { probeHosts } from './probe-hosts.js';
import { untilInterrupted, withSelection, type ProbeOptions } from './with-selection.js';

type HoldOptions = ProbeOptions & WantedHold & { format: 'text' | 'json' };

export async function hold(server: string | undefined, options: HoldOptions): Promise<void> {
  const moment = momentOf(options);
  if (!moment) {
    const request = await lockRequestOf(server ?? '', options);
    if (options.printScript) return void process.stdout.write(`${request.statement};\n`);
    // The agents that are sent to other hosts have only PostgreSQL's driver.
    const hosts = 'endpoints' in request.target ? await probeHosts(server, options) : [LOCAL_HOST];
    return run(hosts, server ?? '', options, request);
  }
  await withSelection(server, options, 'hold', async (resolved, catalog, hosts) => {
    catalog?.close();
    const request = stopRequestOf(resolved, moment, options);
    if (!options.printScript) return run(hosts, catalog && (server ?? ''), options, request);
    process.stdout.write(await scriptsOf(hosts, request));
  });
}

async function run(
  hosts: ProbeHost[],
  server: string | undefined,
  options: HoldOptions,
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
        if (options.format === 'json') write(holdEventAsJson(event));
        else if (event.event === 'armed') {
          const { count: wanted, moment, at } = request as StopRequest;
          write(armedLine(event, `to stop ${count(wanted, 'process')} ${at ? `at ${at}` : `on ${moment}`}`));
        } else if (event.event === 'passed') write(passedLine(event.passed));
        else if (event.event === 'released') {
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
