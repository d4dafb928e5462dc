import { distinct } from '../../../../agent/collections.js';
import {
  isIdle,
  isStopped,
  isUninterruptible,
  type OutsideWait,
  type ProcessFacts,
  type Program,
} from '../../../../agent/observation/types.js';
import { ageOf, fullLabel, nameOf, predicateOf, sessionsOf } from '../../../graph/describe.js';
import { unknownTarget } from '../../../graph/lasting.js';
import {
  isClientSession,
  isFrozen,
  isProcess,
  ownerOf,
  statementWait,
  targetsOf,
  type Node,
  type Process,
  type Wait,
} from '../../../graph/node.js';
import { reachable } from '../../../graph/reduce.js';
import { inSameStatement, type WaitGraph } from '../../../graph/wait-graph.js';
import { count, listOf } from '../../../text/words.js';
import type { WaitRule } from '../../wait-rule.js';
import { farEndOf } from '../far-ends.js';
import { boundOnCycle } from '../prevention/settings.js';

type Outside = NonNullable<ProcessFacts['outside']>;

/** A program that works in bursts pauses for less than this. */
const PAUSE_MILLIS = 3000;
/** More than a timer would cause. Bytes that come from a socket are not counted, but they wake their reader. */
const BUSY_WAKES_A_SECOND = 20;
/** What fits in a pipe and the buffers before it, with nobody reading. */
const PIPE_BYTES = 1 << 17;

/** The settings whose commands a background process runs. */
const SETTINGS: Record<string, string> = {
  archiver: 'archive_command',
  startup: 'restore_command',
  ArchiveCleanupCommand: 'archive_cleanup_command',
  RecoveryEndCommand: 'recovery_end_command',
};
const settingOf = ({ backend }: Process): string | undefined =>
  SETTINGS[backend.waitEvent?.name ?? ''] ?? SETTINGS[backend.type ?? ''];

/** Background processes run commands all day, so theirs count only once something waits for them. */
function addProgramWaits(graph: WaitGraph): void {
  for (const node of graph.processes.filter(({ backend }) => backend.process?.outside))
    if (isClientSession(node) || node.owner) followOutside(graph, node);
}

/** Gives a process its wait on a program or a FIFO, if it has one and nothing has moved. */
export function followOutside(graph: WaitGraph, node: Process): boolean {
  const outside = node.backend.process?.outside;
  if (node.wait || isFrozen(node) || !outside || !inSameStatement(node)) return false;
  const { wait, mark } = outside;
  if (wait.call === 'socket' && !isOutsideSocket(graph, node, wait)) return false;
  if (!hasStalled(graph, node, outside)) {
    node.activity = 'working';
    return false;
  }
  const chain = new Chain(graph, node);
  const found = chain.waitFor(wait);
  if (!found) return false;
  node.wait = statementWait(node, {
    ...found,
    waitedMillis: ageOfStall(node, outside),
    signature: `program ${node.backend.queryStartedAt} ${mark}`,
  });
  markIgnoredSignals(node, wait, chain);
  return true;
}

/** An executor also sleeps on sockets while it joins its peers, before it has an interconnect. */
function isOutsideSocket(graph: WaitGraph, node: Process, { connections = [] }: OutsideWait): boolean {
  const { executor } = node.backend;
  const ports = new Set(graph.now.instances.map(({ port }) => String(port)));
  return (
    (!executor?.slice || executor.memory?.interconnects.length !== 0) &&
    connections.every(({ far, peer }) => peer?.command !== 'postgres' || ports.has(far.split(':').at(-1)!))
  );
}

function hasStalled(graph: WaitGraph, node: Process, now: Outside): boolean {
  const before = node.earlier?.process?.outside;
  if (now.mark !== before?.mark) return false;
  const isBusy = (program: Program, index: number): boolean => {
    const earlier = before.programs[index];
    if (!earlier || program.state === 'R') return true;
    const wakes = program.sleeps - earlier.sleeps;
    if (isUninterruptible(program) && isUninterruptible(earlier)) return wakes > 0;
    const as = ({ state, cpuMillis, sleeps }: Program): Node['backend'] => ({
      ...node.backend,
      process: { state, cpuMillis, sleeps },
    });
    return (
      graph.usedProcessor({ backend: as(program), earlier: as(earlier) }) ||
      wakes > Math.max(2, (BUSY_WAKES_A_SECOND * graph.gapMillis) / 1000)
    );
  };
  return !now.programs.some(isBusy) && (now.quietMillis ?? Infinity) >= PAUSE_MILLIS;
}

/** Null where bytes have moved, since the statement's age would then overstate the stall. */
function ageOfStall(node: Process, { wait, programs }: Outside): number | null {
  const { progress, queryStartedAt } = node.backend;
  const hasMoved =
    wait.call === 'write'
      ? (progress?.done ?? Infinity) > PIPE_BYTES
      : wait.call === 'socket' ||
        (wait.call !== 'open' && programs.length === 0) ||
        programs.some(({ bytesWritten }) => bytesWritten > 0);
  const age = Math.min(
    ageOf(node, queryStartedAt) ?? Infinity,
    ...programs.map(({ ageMillis }) => ageMillis),
  );
  return hasMoved || age === Infinity ? null : age;
}

/** The nodes of one process's programs. */
class Chain {
  readonly programs: Program[];

  constructor(
    private readonly graph: WaitGraph,
    private readonly origin: Process,
  ) {
    this.programs = origin.backend.process?.outside?.programs ?? [];
  }

  waitFor(wait: OutsideWait): (Pick<Wait, 'kind' | 'on' | 'what'> & Partial<Wait>) | undefined {
    const { call, fifo } = wait;
    const on = distinct(
      call === 'socket' ? this.farEnds(wait) : wait.on.flatMap((pid) => this.process(pid) ?? []),
    );
    // What it waited for has only just ended.
    if (on.length === 0 && (call === 'exit' || call === 'socket')) return undefined;
    const who = listOf(on.map((node) => (node.backend ? fullLabel(node) : node.label)));
    const pipe = fifo ? `the FIFO ${fifo}` : call === 'open' ? 'a FIFO' : 'its pipe';
    const what = {
      read: `${who || 'a process'} to write to ${pipe}`,
      write: `${who || 'a process'} to read from ${pipe}`,
      open: `a process to open the other end of ${pipe}`,
      exit: `${who} to end`,
      socket: `an answer from ${who}`,
    }[call];
    return {
      kind: 'program',
      what:
        call === 'socket' && on.length === 1 && on[0]?.program
          ? `${what} at ${wait.connections![0]!.far}`
          : what,
      on: on.length > 0 ? on : [this.missingEnd(wait)],
      needs: call === 'exit' || on.length <= 1 ? 'all' : 'any',
      evidence: wait.inferred ? 'inferred' : 'observed',
      delegated: 'to a far end',
    };
  }

  process(pid: number): Node | undefined {
    const { graph, origin } = this;
    const program = this.programs.find((candidate) => candidate.pid === pid);
    if (!program) return graph.localProcess(origin.instance, pid);
    const node = graph.thing(origin.instance, 'program', String(pid), {
      label: `${program.command} (pid ${pid})`,
    });
    if (node.program) return node;
    node.program = program;
    const setting = settingOf(origin);
    if (setting === 'archive_command') node.loses = 'this attempt to archive, which is made again';
    const wait = program.wait && this.waitFor(program.wait);
    if (wait) node.wait = statementWait(node, { ...wait, atRest: true });
    else Object.assign(node, stateOfProgram(node, program, setting));
    return node;
  }

  private farEnds({ connections = [] }: OutsideWait): Node[] {
    const { graph, origin } = this;
    return connections.flatMap((connection) => {
      const far = farEndOf(graph, origin, connection);
      // A session that rests is not what a program waits for, whatever connection it keeps.
      if (far && (!far.backend || isIdle(far.backend) || !inSameStatement(far))) return [];
      if (far) return Object.assign(far, { servesProgram: true as const });
      if (connection.awaited !== 'yes') return [];
      const peer = connection.peer && this.process(connection.peer.pid);
      const label = `the server at ${connection.far}`;
      const advice = `Find out why ${label} does not answer; if it is a database, add it to waitgraph's command line`;
      return peer ?? unknownTarget(graph, origin, label, 'does not answer', advice);
    });
  }

  private missingEnd({ call, fifo }: OutsideWait): Node {
    const { graph, origin } = this;
    const label = fifo
      ? `the FIFO ${fifo}`
      : `the ${call === 'open' ? 'FIFO' : 'pipe'} of ${fullLabel(origin)}`;
    if (call !== 'open') {
      const advice = `Run waitgraph as root, to see which process has ${label} open`;
      return unknownTarget(graph, origin, `the other end of ${label}`, 'cannot be seen', advice);
    }
    const advice = `Start the program that should open ${label}`;
    return Object.assign(unknownTarget(graph, origin, label, 'has nobody at its other end', advice), {
      fifo,
    });
  }
}

function stateOfProgram({ label }: Node, program: Program, setting: string | undefined): Partial<Node> {
  if (isStopped(program)) return { activity: 'stopped', explanation: { state: 'is stopped', advice: '' } };
  if (isUninterruptible(program)) {
    const advice = `For ${label}, check its storage and the kernel's log`;
    return { explanation: { state: 'is stuck in uninterruptible I/O', advice } };
  }
  const advice =
    setting && setting !== 'archive_command'
      ? `Find out why the ${setting} does not end. Do not kill it: the server takes that for a failure, and may stop`
      : program.isOwn
        ? ''
        : `Find out why ${label} does not go on; the server did not start it`;
  return { explanation: { state: 'is asleep', advice } };
}

/**
 * A signal restarts the system call that a backend sleeps in. It works only because it goes to the whole process group,
 * and so ends the programs too. An executor is sent a cancel, whichever signal its session gets.
 */
function markIgnoredSignals(node: Process, wait: OutsideWait, chain: Chain): void {
  const setting = settingOf(node);
  const own = chain.programs.filter(({ isOwn }) => isOwn);
  const nodesOf = (programs: Program[]): Node[] => programs.flatMap(({ pid }) => chain.process(pid) ?? []);
  // The shell goes first, or a pipeline that lost a member could report success.
  if (setting === 'archive_command') node.obstacles = nodesOf(own);
  if (setting || wait.call === 'socket') return;

  const session = ownerOf(node);
  const awaited = [...reachable<Node>([node], (hop) => (hop === node || hop.program ? targetsOf(hop) : []))];
  const direct = targetsOf(node);
  const survivors = (signal: 'SIGINT' | 'SIGTERM'): Node[] =>
    distinct([...nodesOf(own), ...awaited]).filter((other) => {
      const { program } = other;
      if (!program?.isOwn) return direct.includes(other);
      return !program.getsSignals || program.ignores.includes(signal) || isStopped(program);
    });
  const left = survivors(node.owner ? 'SIGINT' : 'SIGTERM');
  if (survivors('SIGINT').length === 0) return;
  session.ignoresCancel =
    wait.call !== 'open' && !wait.fifo
      ? 'a cancel would not end its program'
      : 'no signal reaches it while it sleeps on a FIFO';
  // PostgreSQL looks for a signal after each row, but not at the end of the data.
  for (const other of left)
    other.loses = `${other.program ? "the program's unfinished work" : 'no data'}, but a COPY that has had no rows may still report success`;
  if (left.length > 0) session.obstacles = [...(session.obstacles ?? []), ...left];
}

export const PROGRAM: WaitRule = {
  find: { own: addProgramWaits },
  endsOn: 'progress',
  seenBy: [],
  through: 'a program',
  cure: (root) => (root.backend ? 'holder' : 'waiters'),
  preventDeadlock: boundOnCycle,
  describeBlocking({ roots: [root], blocked }) {
    if (!root || root.backend) return null;
    const waiter = blocked.find(isProcess)!;
    const others = sessionsOf(blocked).length - 1;
    const setting = settingOf(waiter);
    const tail = others > 0 ? `, and ${count(others, 'more session')} ${others > 1 ? 'wait' : 'waits'}` : '';
    return `${nameOf(waiter)} waits for ${setting ? `its ${setting}, ` : ''}${root.label}, which ${predicateOf(root)}${tail}`;
  },
};
