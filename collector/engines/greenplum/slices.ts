import { addTo, distinct, groupBy, remember } from '../../../agent/collections.js';
import { isIdle } from '../../../agent/observation/types.js';
import type { FindingGraph } from '../../graph/findings.js';
import { isFrozen, isProcess, sessionKey, type Node, type Process } from '../../graph/node.js';
import type { Cell, CellState, QuerySlices, SegmentLoad } from '../../graph/slices.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { processAt } from './peers.js';
import { greenplumSessions, isCoordinator, segmentOf } from './sessions.js';

/** A segment that works this many times harder than any other is the one that they wait for. */
const SKEW_RATIO = 4;
const BUSY_CORES = 0.1;
const SEVERITY: QuerySlices['trouble'][] = ['deadlock', 'orphaned', 'blocked', 'contended', null];
const CAUSES = new Set<CellState>(['running', 'locked', 'sleeping', 'stopped', 'unseen']);

/** Whether a node is an executor that runs the statement. */
type IsOwn = (node: Node | undefined) => boolean;

export function querySlices(graph: WaitGraph, findings: FindingGraph[]): QuerySlices[] {
  if (graph.sessions.size === 0) return [];
  const inCycle = new Set<Node>(findings.flatMap(({ cycle }) => cycle));
  const troubles = new Map<string, { kind: FindingGraph['kind']; nodes: Node[] }[]>();
  for (const { kind, roots, blocked } of findings)
    for (const [session, nodes] of groupBy(roots.concat(blocked), sessionKey))
      addTo(troubles, session, { kind, nodes });

  const queries = greenplumSessions(graph).flatMap((session) => {
    const coordinator = session.find(isCoordinator) ?? null;
    return statementsOf(session, coordinator, inCycle).map((statement): QuerySlices => {
      const { command, running } = statement;
      const key = sessionKey(running[0]!);
      const isOwn = (node: Node | undefined): boolean =>
        node?.session === key &&
        isProcess(node) &&
        isRunning(node, coordinator) &&
        commandOf(node) === command;
      const { cells, resting } = coordinator
        ? withRoster(graph, coordinator, statement, isOwn, inCycle)
        : { cells: statement.cells, resting: [] };
      const processes = running.concat(resting);
      const others = new Set<Node>(resting);
      const kinds = troubles
        .get(key)
        ?.filter(({ nodes }) => nodes.some((node) => others.has(node) || isOwn(node)));
      const trouble = SEVERITY.find((kind) => kinds?.some((each) => each.kind === kind)) ?? null;
      const loads =
        trouble === 'deadlock' || trouble === 'orphaned' ? [] : loadsOf(graph, session, isOwn, cells);
      const laggard = laggardOf(cells, trouble) ?? busiestOf(cells, loads);
      return {
        session: running[0]!.backend.session!,
        command,
        coordinator,
        processes,
        cells,
        laggard,
        loads,
        trouble,
      };
    });
  });
  return queries.sort(
    (a, b) => SEVERITY.indexOf(a.trouble) - SEVERITY.indexOf(b.trouble) || a.session - b.session,
  );
}

const commandOf = ({ backend }: Process): number | null => backend.executor?.command ?? null;

const isRunning = (node: Process, coordinator: Process | null): boolean =>
  node !== coordinator && !isIdle(node.backend);

/** The executors that run one statement, and the cell of each. */
interface Statement {
  command: number | null;
  running: Process[];
  cells: Cell[];
  isEverySliceKnown: boolean;
}

/** In one pass, since a session may have 20,000 processes. */
function statementsOf(session: Process[], coordinator: Process | null, inCycle: Set<Node>): Statement[] {
  const statements = new Map<number | null, Statement>();
  const begin = (command: number | null): Statement => ({
    command,
    running: [],
    cells: [],
    isEverySliceKnown: true,
  });
  let last: Statement | undefined;
  session.forEach((node) => {
    if (!isRunning(node, coordinator)) return;
    const command = commandOf(node);
    if (last?.command !== command) last = remember(statements, command, begin);
    const slice = sliceOf(node);
    if (!slice) last.isEverySliceKnown = false;
    last.running.push(node);
    last.cells.push(cellOf(node, slice ?? 0, inCycle));
  });
  return [...statements.values()];
}

/**
 * The coordinator knows the slices of executors whose own memory and titles are out of reach.
 * `resting` are the processes that have a cell, and do not run.
 */
function withRoster(
  graph: WaitGraph,
  coordinator: Process,
  { running, cells, isEverySliceKnown }: Statement,
  isOwn: IsOwn,
  inCycle: Set<Node>,
): { cells: Cell[]; resting: Process[] } {
  const roster = coordinator.backend.executor?.memory?.dispatches.find((members) =>
    members.some((member) => isOwn(processAt(graph, coordinator.instance, member))),
  );
  const slices = new Map<Node, number>();
  const others: Cell[] = [];
  const stopped: Process[] = [];
  const addsNothing = roster?.length === running.length && isEverySliceKnown;
  for (const member of addsNothing ? [] : (roster ?? [])) {
    const { segment, slice } = member;
    const node = processAt(graph, coordinator.instance, member);
    if (node && isOwn(node)) slices.set(node, slice);
    // One that was stopped before it could read its command still looks idle.
    else if (node && node.session === coordinator.session && isFrozen(node)) {
      stopped.push(node);
      others.push(cellOf(node, slice, inCycle));
    } else {
      const state = segmentOf(graph, coordinator.instance, segment)?.source === 'none' ? 'unseen' : 'done';
      others.push({ slice, segment, state, subject: null, processId: null, inCycle: false });
    }
  }
  const own = isEverySliceKnown
    ? cells
    : running.map((node) => cellOf(node, sliceOf(node) ?? slices.get(node) ?? 0, inCycle));
  return { cells: own.concat(others, cellOf(coordinator, 0, inCycle)), resting: [...stopped, coordinator] };
}

const sliceOf = ({ backend }: Process): number | null | undefined => backend.executor?.slice;

function cellOf(node: Process, slice: number, cycle: Set<Node>): Cell {
  const state = stateOf(node);
  const wait = node.backend.executor?.memory?.wait;
  const own = wait?.kind === 'share' ? wait.share : wait && 'motion' in wait ? wait.motion : null;
  const subject = state === 'stopped' || state === 'locked' ? null : own;
  const inCycle = cycle.size > 0 && cycle.has(node);
  return { slice, segment: node.instance.segment ?? -1, state, subject, processId: node.id, inCycle };
}

/** From this look alone: in a healthy query, cells change all the time. */
function stateOf(node: Process): CellState {
  const { executor, waitEvent, process } = node.backend;
  const wait = executor?.memory?.wait;
  if (node.activity === 'stopped') return 'stopped';
  if (waitEvent?.type === 'Lock') return 'locked';
  if (wait?.kind === 'send') return 'sending';
  if (wait?.kind === 'receive') return 'receiving';
  if (wait?.kind === 'share') return 'sharing';
  if (wait || isIdle(node.backend) || (node.wait && node.wait.kind !== 'unknown')) return 'waiting';
  if (node.activity === 'unseen') return process && node.earlier ? 'stalled' : 'unseen';
  return node.activity === 'sleeping' ? 'sleeping' : 'running';
}

function laggardOf(cells: Cell[], trouble: QuerySlices['trouble']): number | null {
  const first = cells.find(({ segment }) => segment >= 0);
  if (cells.every(({ segment }) => segment < 0 || segment === first?.segment)) return null;
  const [cause, other] = distinct(
    cells.filter(({ segment, state }) => segment >= 0 && CAUSES.has(state)).map(({ segment }) => segment),
  );
  if (cause !== undefined || trouble !== 'deadlock') return other === undefined ? (cause ?? null) : null;
  // In a deadlock everyone waits, but one segment may wait for something else than the rest of its slice.
  const receivers = cells.filter(({ segment, state }) => segment >= 0 && state === 'receiving');
  const odd = new Set<number>();
  for (const slice of groupBy(receivers, (cell) => cell.slice).values()) {
    const alike = groupBy(slice, ({ subject }) => subject);
    const [fewest, most, third] = [...alike.values()].sort((a, b) => a.length - b.length);
    if (fewest?.length === 1 && most && most.length > 1 && !third) odd.add(fewest[0].segment);
  }
  return odd.size === 1 ? [...odd][0]! : null;
}

type Sum = Record<'cpuMillis' | 'before' | 'spillBytes', number>;
const newSum = (): Sum => ({ cpuMillis: 0, before: 0, spillBytes: 0 });

/** Executors that are done count too, since their time shows how evenly the work was spread. */
function loadsOf(graph: WaitGraph, session: Process[], isOwn: IsOwn, cells: Cell[]): SegmentLoad[] {
  const segments = new Set<number | null>();
  cells.forEach(({ segment }) => segments.add(segment));
  const sums = new Map<number, Sum>();
  session.forEach((node) => {
    const { segment } = node.instance;
    const { process, executor } = node.backend;
    if (segment === null || segment === -1 || !segments.has(segment) || !process) return;
    const sum = remember(sums, segment, newSum);
    sum.cpuMillis += process.cpuMillis;
    sum.before += node.earlier?.process?.cpuMillis ?? NaN;
    if (executor?.spillBytes && isOwn(node)) sum.spillBytes += executor.spillBytes;
  });
  return [...sums]
    .map(([segment, { cpuMillis, before, spillBytes }]) => ({
      segment,
      cpuMillis,
      cores: Number.isNaN(before) || graph.gapMillis <= 0 ? null : (cpuMillis - before) / graph.gapMillis,
      spillBytes,
    }))
    .sort((a, b) => a.segment - b.segment);
}

/** Senders that feed one overloaded receiver wake often, so a single look finds them running too. */
function busiestOf(cells: Cell[], loads: SegmentLoad[]): number | null {
  if (loads.length < 2 || loads.some(({ cores }) => cores === null)) return null;
  if (cells.some(({ state }) => /^(locked|stopped|unseen)$/.test(state))) return null;
  const [first, second] = loads.toSorted((a, b) => b.cores! - a.cores!);
  if (!first || !second || first.cores! < Math.max(BUSY_CORES, SKEW_RATIO * second.cores!)) return null;
  // Segments that all still work on their own rows wait for nobody, whichever the scheduler has just favoured.
  const waits = ({ segment }: SegmentLoad): boolean =>
    cells.some(
      (cell) => cell.segment === segment && /^(sending|receiving|sharing|stalled|done)$/.test(cell.state),
    );
  return loads.every((load) => load === first || waits(load)) ? first.segment : null;
}
