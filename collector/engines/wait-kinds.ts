import { distinct, groupBy } from '../../agent/collections.js';
import { isProcess, type EventClass, type Node, type Waiting, type WaitKind } from '../graph/node.js';
import type { FindingGraph } from '../graph/findings.js';
import { WORKER } from './citus/worker-wait.js';
import { COORDINATOR } from './distributed/coordinator.js';
import { EventTable } from './events.js';
import { DISPATCH } from './greenplum/waits/dispatch.js';
import { MOTION_RECEIVE } from './greenplum/waits/motion-receive.js';
import { MOTION_SEND } from './greenplum/waits/motion-send.js';
import { RESOURCE_GROUP } from './greenplum/waits/resource-group.js';
import { RESOURCE_QUEUE } from './greenplum/waits/resource-queue.js';
import { SHARED_SCAN } from './greenplum/waits/shared-scan.js';
import { SHARED_SNAPSHOT } from './greenplum/waits/shared-snapshot.js';
import { MARIADB_LOCK } from './mariadb/lock-wait.js';
import { SEMI_SYNC_WAIT } from './mariadb/semi-sync.js';
import { TRACED } from './oracle/traced-wait.js';
import { POOL } from './pgbouncer/pool-wait.js';
import { PASSIVE_EVENTS } from './postgresql/passive-events.js';
import { BUFFER_PIN } from './postgresql/waits/buffer-pin.js';
import { CLIENT } from './postgresql/waits/client.js';
import { CONNECTION } from './postgresql/waits/connection.js';
import { LOCK } from './postgresql/waits/lock/rule.js';
import { LWLOCK } from './postgresql/waits/lwlock.js';
import { PARALLEL } from './postgresql/waits/parallel.js';
import { POSTMASTER } from './postgresql/waits/postmaster.js';
import { PROGRAM } from './postgresql/waits/program.js';
import { RECOVERY_CONFLICT } from './postgresql/waits/recovery-conflict.js';
import { REPLICATION_SLOT } from './postgresql/waits/replication-slot.js';
import { SAFE_SNAPSHOT } from './postgresql/waits/safe-snapshot.js';
import { SERVER_PROCESS } from './postgresql/waits/server-process.js';
import { SIGNAL_BARRIER } from './postgresql/waits/signal-barrier.js';
import { STANDBY } from './postgresql/waits/standby.js';
import { SUBSCRIPTION } from './postgresql/waits/subscription.js';
import { UNKNOWN } from './postgresql/waits/unknown.js';
import type { Aftermath, WaitRule } from './wait-rule.js';

/** In each pass, waits are looked for in this order. Where several kinds have words for one finding, the later speaks. */
export const WAIT_RULES = {
  lock: { ...LOCK, byEngine: { mariadb: MARIADB_LOCK } },
  program: PROGRAM,
  'resource-queue': RESOURCE_QUEUE,
  'resource-group': RESOURCE_GROUP,
  standby: { ...STANDBY, byEngine: { mariadb: SEMI_SYNC_WAIT } },
  'motion-receive': MOTION_RECEIVE,
  'motion-send': MOTION_SEND,
  'shared-scan': SHARED_SCAN,
  'shared-snapshot': SHARED_SNAPSHOT,
  client: CLIENT,
  coordinator: COORDINATOR,
  dispatch: DISPATCH,
  connection: CONNECTION,
  pool: POOL,
  'buffer-pin': BUFFER_PIN,
  'safe-snapshot': SAFE_SNAPSHOT,
  'recovery-conflict': RECOVERY_CONFLICT,
  lwlock: LWLOCK,
  'replication-slot': REPLICATION_SLOT,
  subscription: SUBSCRIPTION,
  'signal-barrier': SIGNAL_BARRIER,
  parallel: PARALLEL,
  'server-process': SERVER_PROCESS,
  worker: WORKER,
  postmaster: POSTMASTER,
  unknown: UNKNOWN,
  traced: TRACED,
};

declare module '../graph/node.js' {
  interface WaitKinds extends Record<keyof typeof WAIT_RULES, true> {
    group: true;
  }
}

export const ALL_RULES = Object.values<WaitRule>(WAIT_RULES).flatMap((rule) => [
  rule,
  ...Object.values(rule.byEngine ?? {}),
]);

export function ruleOf({ wait, instance }: Node): WaitRule | undefined {
  if (!wait || wait.kind === 'group') return undefined;
  const rule: WaitRule = WAIT_RULES[wait.kind];
  return rule.byEngine?.[instance.engine?.family ?? 'postgresql'] ?? rule;
}

export const connectionOf = (node: Node): string | undefined =>
  isProcess(node) ? ruleOf(node)?.connectionOf?.(node) : undefined;

/** The rules of the waits that these nodes have, the one that speaks first. */
export function rulesAmong(nodes: Node[]): WaitRule[] {
  const present = new Set<string | undefined>();
  nodes.forEach(({ wait }) => present.add(wait?.kind));
  const variantsOf = (kind: string): WaitRule[] =>
    distinct(nodes.filter(({ wait }) => wait?.kind === kind).map((node) => ruleOf(node)!));
  return Object.entries<WaitRule>(WAIT_RULES)
    .flatMap(([kind, rule]) => (!present.has(kind) ? [] : rule.byEngine ? variantsOf(kind) : rule))
    .reverse();
}

/** The words of the first of those rules that has any. */
export const firstWords = (
  nodes: Node[],
  wordsOf: (rule: WaitRule) => string | null | undefined,
): string | undefined => rulesAmong(nodes).map(wordsOf).find(Boolean) ?? undefined;

/** Null unless it is a deadlock that the engine has ended already. */
export const aftermathOf = (finding: FindingGraph): Aftermath | null =>
  (finding.cycle[0] && ruleOf(finding.cycle[0])?.aftermath?.(finding)) ?? null;

/** What one waiter of each kind among these has to say. */
export const wordsAmong = (nodes: Waiting[], part: 'hint' | 'moreRoom'): string[] =>
  [...groupBy(nodes, ruleOf)].flatMap(([rule, [waiter]]) => rule?.[part]?.(waiter) ?? []);

function classesBy(part: 'byName' | 'byType'): Record<string, EventClass> {
  const claimed = Object.entries(WAIT_RULES).flatMap(([kind, { events }]) =>
    [...(events?.[part].keys() ?? [])].map((key) => [key, kind as WaitKind] as const),
  );
  return Object.fromEntries([...PASSIVE_EVENTS[part], ...claimed]);
}

export const EVENT_CLASSES = new EventTable(classesBy('byName'), classesBy('byType'));
