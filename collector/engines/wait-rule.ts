import type { Engine } from '../../agent/observation/types.js';
import type { FindingGraph } from '../graph/findings.js';
import type { Node, Process, Timing, Waiting } from '../graph/node.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import type { Measure } from '../text/measures.js';
import type { EventTable } from './events.js';

/**
 * Waits are found in three passes, and a process keeps the first wait that it is given. `own` looks at the process
 * itself, `onward` follows waits that were found before it, and `last` has the whole graph.
 * A look from a trace file has the one pass `traced` instead.
 */
export const PASSES = ['own', 'onward', 'last'] as const;

/** `holder` ends the session at the root. The next three act on those who wait, and `waiters` picks the signal. */
type Cure = 'holder' | 'cancel waiters' | 'terminate waiters' | 'waiters' | 'none';

export type ShellSignal = 'INT' | 'QUIT' | 'TERM' | 'KILL';

/** What a kind of wait says of a queue that moves but does not drain. */
export interface QueueRule {
  /** What one of those who queue is called. */
  noun: string;
  /** What it queues for, as a person would name it. Those with one name in one place are in one queue. */
  subjectOf(waiter: Waiting): { name: string; place: string } | undefined;
  timeInQueue(waiter: Waiting): { millis: number; timing: Timing };
  /** `holders` have their turn at this instant. A hint replaces the one that says that nobody need be ended. */
  advise(waiter: Waiting, holders: Node[]): { remedies: string[]; hint?: string; prevention?: string };
}

export interface Aftermath {
  summary: string;
  /** A whole sentence. */
  ending: string;
  advice: string;
}

/** All that waitgraph knows about one kind of wait. */
export interface WaitRule {
  /** Gives processes their waits. A wait's `what` is how it reads in a sentence. */
  find: Partial<Record<(typeof PASSES)[number] | 'traced', (graph: WaitGraph) => void>>;
  /** Whether it is enough that its target goes on, or that target's transaction must end. */
  endsOn: 'progress' | 'commit';
  /** The engine's deadlock detectors that follow it. With none, the engine never ends a cycle through it. */
  seenBy: ('local detector' | 'global detector')[];

  /** For an engine whose wait has only the name in common with this one: its own rule, which replaces it. */
  byEngine?: Partial<Record<Engine['family'], WaitRule>>;
  /** The wait events that stand for it. */
  events?: EventTable<unknown>;
  /**
   * What to do about a root that this wait leads to. Without it the root is ended, or the waiters if the root is gone.
   * A suspect is one of several candidates, and is never ended.
   */
  cure?(root: Node, isSuspect: boolean): Cure;
  /** How to keep a deadlock through it from happening again. */
  preventDeadlock?(deadlock: FindingGraph, graph: WaitGraph): Measure[];
  /** The same for any other finding that has this wait. */
  preventWait?(finding: FindingGraph, graph: WaitGraph): Measure[];
  /** Why these want what they do, where their statements do not show it. Whole sentences. */
  causes?(waiters: Waiting[]): string[];
  /** The network connection that it waits on, or the first of them, with both of its ends. */
  connectionOf?(waiter: Process): string | undefined;
  /** For a deadlock that the engine has ended already: its summary, what the engine did, and what is left to do. */
  aftermath?(deadlock: FindingGraph): Aftermath | null;
  /** Completes "… wait for each other", where a cycle through this wait would surprise. */
  through?: string;
  /** Replaces the plain words for one session that is deadlocked with itself. */
  describeDeadlock?(deadlock: FindingGraph, session: Process): string | null;
  /** Replaces the plain words for a finding whose root `waiter` waits for. */
  describeBlocking?(finding: FindingGraph, waiter: Waiting): string | null;
  /** Replaces the words for any `blocked` finding that has this wait, however far from the root. */
  describeWhole?(finding: FindingGraph): string | null;
  /** A signal that ends this wait whoever holds it up. It is offered last. */
  lastResort?(waiter: Waiting): { title: string; signal: ShellSignal; loses: string } | null;
  /** Absent if its waiters do not take turns, and so are never `contended`. */
  queue?: QueueRule;
  /** A sentence for any finding in which `waiter` has this wait. */
  hint?(waiter: Waiting): string | null;
  /** How to let more through at once, which ends nobody and leaves the cause. */
  moreRoom?(waiter: Waiting): string | null;
  /** What the engine does when the peer is gone, if it does anything. */
  recovery?: string;
  /** A process in this wait may not act on a signal. */
  ignoresSignals?: true;
}
