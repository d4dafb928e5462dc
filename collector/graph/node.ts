import type { Backend, Instance, Lock, PreparedTransaction } from '../../agent/observation/types.js';
import type { Need } from './reduce.js';

export type NodeKind = 'backend' | 'prepared' | 'client' | 'standby' | 'group' | 'unknown';

/** What a process does when it has no wait that we follow. `unseen`: hidden from our role, or on another host. */
export type Activity =
  'idle' | 'idle in transaction' | 'working' | 'sleeping' | 'waiting' | 'stopped' | 'in I/O' | 'unseen';

export interface Node {
  id: string;
  kind: NodeKind;
  /** As it is named in a sentence: `pid 4202`, `slice 3 on seg1`. */
  label: string;
  instance: Instance;
  wait: Wait | null;
  /** The leader or coordinator backend of a worker or executor. */
  owner?: Node;
  /** The backend that waits for this one's answer, over dblink or the like. */
  caller?: Node;
  /** For a `standby` node: the walsender that serves it. */
  sender?: Node;
  backend?: Backend;
  /** The same process in the look before. */
  earlier?: Backend;
  activity?: Activity;
  prepared?: PreparedTransaction;
  /** Its locks that someone waits for. */
  contended?: Lock[];
  /** For an `unknown` node: a peer that will never act. */
  gone?: boolean;
  /** For a node that is no process: the rest of a sentence that starts with the label, and what to do. */
  explanation?: { state: string; advice: string };
}

export type WaitKind =
  | 'lock'
  | 'resource-queue'
  | 'resource-group'
  | 'parallel'
  | 'client'
  | 'connection'
  | 'buffer-pin'
  | 'safe-snapshot'
  | 'standby'
  | 'replication-slot'
  | 'subscription'
  | 'recovery-conflict'
  | 'signal-barrier'
  | 'server-process'
  | 'lwlock'
  | 'motion-receive'
  | 'motion-send'
  | 'shared-scan'
  | 'shared-snapshot'
  | 'dispatch'
  | 'coordinator'
  | 'unknown'
  | 'group';

/** Servers record the start of few waits: `up to` is the statement's age, and `at least` is how long we have watched. */
export type Timing = 'exact' | 'up to' | 'at least';

export interface Wait extends Need<Node> {
  kind: WaitKind;
  evidence: 'observed' | 'inferred';
  /** The target is one of `on`, and it is not known which. */
  candidates?: true;
  /** Completes "waits for …". */
  what: string;
  /** For a lock or a slot, the thing alone. */
  object?: string;
  /** A clause that explains it: "while motion 2 has filled its queue". */
  detail?: string;
  /** For a lock: `on` split by reason. `certain` is false while the queue's order is only a guess. */
  queue?: { holders: Node[]; ahead: Node[]; certain: boolean; worthConfirming: boolean };
  /** Seen in the last look only, so it leads to a root but is never part of a deadlock. */
  passing?: true;
  /** For a statement that waits for transactions in turn: those that come after the present one. */
  later?: Node[];
  /** Those that it may or may not go on to wait for. They are never accused. */
  perhaps?: Node[];
  waitedMillis: number | null;
  timing: Timing;
  /** Tells this wait from a later one of the same process. */
  signature: string;
}

/** Up to this many targets are named directly, which reads better than a group. */
export const DIRECT_TARGETS = 4;

export const isGroup = (node: Node): boolean => node.kind === 'group';
export const ownerOf = (node: Node): Node => node.owner ?? node;
export const isCoordinator = (node: Node): boolean => node.instance.segment === -1 && !node.owner;
export const isClientSession = ({ backend }: Node): boolean =>
  (backend?.type ?? 'client backend') === 'client backend';
export const targetsOf = (node: Node): readonly Node[] => node.wait?.on ?? [];

/** A wait of the process's current statement, whose own start the server does not record. */
export function statementWait(node: Node, wait: Pick<Wait, 'kind' | 'on' | 'what'> & Partial<Wait>): Wait {
  const startedAt = node.backend?.queryStartedAt ?? null;
  return {
    needs: 'all',
    evidence: 'observed',
    waitedMillis: startedAt === null ? null : Math.max(0, node.instance.clock - startedAt),
    timing: 'up to',
    signature: `${startedAt} ${wait.what} ${node.backend?.executor?.memory?.progress}`,
    ...wait,
  };
}
