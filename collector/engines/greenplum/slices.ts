import { distinct, groupBy } from '../../../agent/collections.js';
import { isIdle } from '../../../agent/observation/types.js';
import type { FindingGraph } from '../../graph/findings.js';
import { isFrozen, type Node, type Process } from '../../graph/node.js';
import type { Cell, CellState, QuerySlices, SegmentLoad } from '../../graph/slices.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { processAt } from './peers.js';
import { greenplumSessions, isCoordinator, segmentOf } from './sessions.js';

/** A segment that works this many times harder than any other is the one that they wait for. */
const SKEW_RATIO = 4;
const BUSY_CORES = 0.1;
const SEVERITY: QuerySlices['trouble'][] = ['deadlock', 'orphaned', 'blocked', 'contended', null];
const CAUSES = new Set<CellState>(['running', 'locked', 'sleeping', 'stopped', 'unseen']);

/** `findings` are worst first. */
export function querySlices(graph: WaitGraph, findings: FindingGraph[]): QuerySlices[] {
  if (graph.sessions.size === 0) return [];
  const inCycle = new Set<Node>(findings.flatMap(({ cycle }) => cycle));
  const troubles = new Map<Node | null, FindingGraph['kind']>();
  for (const { kind, roots, blocked } of findings.toReversed())
    for (const node of [...roots, ...blocked]) troubles.set(node, kind);

  const queries = greenplumSessions(graph).flatMap((session) => {
    const coordinator = session.find(isCoordinator) ?? null;
    const executors = session.filter((node) => node !== coordinator && !isIdle(node.backend));
    return [...groupBy(executors, (node) => node.backend.executor?.command ?? null)].map(
      ([command, running]): QuerySlices => {
        const cells = cellsOf(graph, coordinator, running);
        const kinds = new Set<QuerySlices['trouble'] | undefined>();
        for (const cell of findings.length > 0 ? cells : []) {
          cell.inCycle = cell.node !== null && inCycle.has(cell.node);
          kinds.add(troubles.get(cell.node));
        }
        const trouble = SEVERITY.find((kind) => kinds.has(kind)) ?? null;
        const loads =
          trouble === 'deadlock' || trouble === 'orphaned' ? [] : loadsOf(graph, session, running, cells);
        const laggard = laggardOf(cells, trouble) ?? busiestOf(cells, loads);
        return { session: running[0].backend.session!, command, coordinator, cells, laggard, loads, trouble };
      },
    );
  });
  return queries.sort(
    (a, b) => SEVERITY.indexOf(a.trouble) - SEVERITY.indexOf(b.trouble) || a.session - b.session,
  );
}

function cellsOf(graph: WaitGraph, coordinator: Process | null, running: Process[]): Cell[] {
  const cells = running.map((node) => cellOf(node, node.backend.executor?.slice ?? 0));
  if (!coordinator) return cells;
  const present = new Map<Node | null | undefined, Cell>();
  cells.forEach((cell) => present.set(cell.node, cell));
  const roster = coordinator.backend.executor?.memory?.dispatches.find((members) =>
    members.some((member) => present.has(processAt(graph, coordinator.instance, member))),
  );
  roster?.forEach((member) => {
    const { segment, slice } = member;
    const node = processAt(graph, coordinator.instance, member);
    const cell = present.get(node);
    // The coordinator knows the slices of executors whose own memory and titles are out of reach.
    if (cell) cell.slice = node?.backend.executor?.slice ?? slice;
    // One that was stopped before it could read its command still looks idle.
    else if (node && node.session === coordinator.session && isFrozen(node)) cells.push(cellOf(node, slice));
    else {
      const state = segmentOf(graph, coordinator.instance, segment)?.source === 'none' ? 'unseen' : 'done';
      cells.push({ slice, segment, state, subject: null, node: null, inCycle: false });
    }
  });
  return [...cells, cellOf(coordinator, 0)];
}

function cellOf(node: Process, slice: number): Cell {
  const state = stateOf(node);
  const wait = node.backend.executor?.memory?.wait;
  const own = wait?.kind === 'share' ? wait.share : wait && 'motion' in wait ? wait.motion : null;
  const subject = state === 'stopped' || state === 'locked' ? null : own;
  return { slice, segment: node.instance.segment ?? -1, state, subject, node, inCycle: false };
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
  const onSegments = cells.filter(({ segment }) => segment >= 0);
  if (onSegments.every(({ segment }) => segment === onSegments[0]?.segment)) return null;
  const causes = distinct(onSegments.filter(({ state }) => CAUSES.has(state)).map(({ segment }) => segment));
  if (causes.length > 0 || trouble !== 'deadlock') return causes.length === 1 ? causes[0]! : null;
  // In a deadlock everyone waits, but one segment may wait for something else than the rest of its slice.
  const odd = new Set<number>();
  for (const slice of groupBy(onSegments, (cell) => cell.slice).values()) {
    const alike = groupBy(
      slice.filter(({ state }) => state === 'receiving'),
      ({ subject }) => subject,
    );
    const [fewest, most, third] = [...alike.values()].sort((a, b) => a.length - b.length);
    if (fewest?.length === 1 && most && most.length > 1 && !third) odd.add(fewest[0].segment);
  }
  return odd.size === 1 ? [...odd][0]! : null;
}

/** Executors that are done count too, since their time shows how evenly the work was spread. */
function loadsOf(graph: WaitGraph, session: Process[], running: Process[], cells: Cell[]): SegmentLoad[] {
  const segments = new Set<number | null>(cells.map(({ segment }) => segment));
  const seen = session.filter(
    ({ instance, backend }) => instance.segment !== -1 && segments.has(instance.segment) && backend.process,
  );
  const own = new Set(running);
  const sum = (nodes: Process[], of: (node: Process) => number): number =>
    nodes.reduce((all, node) => all + of(node), 0);
  return [...groupBy(seen, ({ instance }) => instance.segment!)]
    .map(([segment, nodes]): SegmentLoad => {
      const cpuMillis = sum(nodes, ({ backend }) => backend.process!.cpuMillis);
      const before = sum(nodes, ({ earlier }) => earlier?.process?.cpuMillis ?? NaN);
      return {
        segment,
        cpuMillis,
        cores: Number.isNaN(before) || graph.gapMillis <= 0 ? null : (cpuMillis - before) / graph.gapMillis,
        spillBytes: sum(nodes, (node) => (own.has(node) ? (node.backend.executor?.spillBytes ?? 0) : 0)),
      };
    })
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
