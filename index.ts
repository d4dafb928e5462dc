import { InputError } from './agent/errors.js';
import { queryShower } from './collector/text/redact.js';
import { failuresOf, isHopeless } from './collector/verdict/reach.js';
import { WatchLoop } from './collector/watch/loop.js';
import { LOOK_GAP_MILLIS } from './collector/watch/monitor.js';
import { openMonitor, withMonitor, type MonitorOptions } from './collector/watch/with-monitor.js';
import { eventsOf } from './tui/reports/events.js';
import type { ExpectRule, Report, WatchEvent } from './tui/reports/json-types.js';
import { reportOf } from './tui/reports/json.js';

export type * from './tui/reports/json-types.js';

/** URIs, keyword strings or database names. With none, the PG* variables apply as for psql. */
export type Servers = string | readonly string[];

export interface SnapshotOptions {
  /** How long a finding must last to count as stuck. The default is 5000. */
  stuckAfterMillis?: number;
  /** The waits and long work that are normal here, as in the file of `--expect`. */
  expect?: readonly ExpectRule[];
  /** Keep the literals in queries. Passwords are still masked. */
  keepLiterals?: boolean;
  /** Start an agent over ssh on each server's host, as `--ssh` does. */
  ssh?: boolean;
  /** Start an agent on each of these hosts, as `--host` does. */
  hosts?: readonly string[];
  /** Start agents this way, as `--agent-command` does. */
  agentCommand?: string;
}

export interface WatchOptions extends SnapshotOptions {
  /** Ends the watch, without an error. */
  signal?: AbortSignal;
  /** The time between looks. The default is 1000, and the least is 500. */
  intervalMillis?: number;
}

const DAY_MILLIS = 24 * 3_600_000;

/** Gives what `waitgraph snapshot --format json` prints. */
export async function snapshot(servers: Servers = [], options: SnapshotOptions = {}): Promise<Report> {
  const verdict = await withMonitor(listOf(servers), await monitorOptions(options), (monitor) =>
    monitor.snapshot(),
  );
  return asJson(reportOf(verdict, queryShower(options.keepLiterals)));
}

/** Gives the events of `waitgraph watch`, until the signal aborts or the caller stops. */
export async function* watch(
  servers: Servers = [],
  options: WatchOptions = {},
): AsyncGenerator<WatchEvent, void, undefined> {
  const { signal, keepLiterals } = options;
  const intervalMillis = checkedMillis('intervalMillis', options.intervalMillis, LOOK_GAP_MILLIS);
  const { monitor, close } = await openMonitor(listOf(servers), await monitorOptions(options));
  // This cuts a slow look short, and leaves nothing open if the caller never asks for another event.
  signal?.addEventListener('abort', close);
  try {
    for await (const { verdict, alerts } of new WatchLoop(monitor, intervalMillis).updates(signal)) {
      if (signal?.aborted) return;
      if (!verdict.confirmed && isHopeless(verdict)) throw new Error(failuresOf(verdict).join('\n'));
      for (const event of eventsOf({ verdict, alerts }, queryShower(keepLiterals))) {
        yield asJson(event);
        if (signal?.aborted) return;
      }
    }
  } finally {
    signal?.removeEventListener('abort', close);
    close();
  }
}

/** It has no undefined fields, and shares nothing with what we go on using. */
const asJson = <T>(value: T): T => JSON.parse(JSON.stringify(value)) as T;

function listOf(servers: Servers): string[] {
  const list = [servers].flat();
  // An unset variable in the list must not send us to the default server.
  if (list.some((server) => typeof server !== 'string'))
    throw new InputError('each server must be a string: a URI, a keyword string or a database name');
  return list;
}

async function monitorOptions({
  stuckAfterMillis,
  expect: rules,
  ssh,
  hosts = [],
  agentCommand,
}: SnapshotOptions): Promise<MonitorOptions> {
  const stuckAfter = checkedMillis('stuckAfterMillis', stuckAfterMillis, 0);
  const expect = rules && (await import('./collector/verdict/read-expectations.js')).expectationsIn(rules);
  return { stuckAfter, expect, ssh, host: [hosts].flat(), agentCommand };
}

function checkedMillis(name: string, millis: number | undefined, least: number): number | undefined {
  if (millis === undefined || (Number.isFinite(millis) && millis >= least && millis <= DAY_MILLIS))
    return millis;
  throw new InputError(`${name} must be a number from ${least} to ${DAY_MILLIS}`);
}
