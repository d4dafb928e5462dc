import { distinct, groupBy, remember } from '../../../agent/collections.js';
import { isIdle } from '../../../agent/observation/types.js';
import type { FindingGraph } from '../../graph/findings.js';
import { isFrozen, type Node, type Process } from '../../graph/node.js';
import type { Cell, CellState, QuerySlices, SegmentLoad } from '../../graph/slices.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { greenplumSessions, isCoordinator, segmentOf } from './sessions.js';

/** A segment that works this many times harder than any other is the one that they wait for. */
const SKEW_RATIO = 4;
const BUSY_CORES = 0.1;
const SEVERITY = ['deadlock', 'orphaned', 'blocked', 'contended', null];

/** `findings` are worst first. */
export function querySlices(graph: WaitGraph, findings: FindingGraph[]): QuerySlices[] {
  if (graph.sessions.size === 0) return [];
  const inCycle = new Set<Node>(findings.flatMap(({ cycle }) => cycle));
  const troubles = new Map(
    findings
      .toReversed()
      .flatMap(({ kind, roots, blocked }) => [...roots, ...blocked].map((node) => [node, kind] as const)),
  );
  const cellOf = (node: Process, slice: number): Cell => ({
    slice,
    segment: node.instance.segment ?? -1,
    ...stateOf(node),
    node,
    inCycle: inCycle.has(node),
  });

  const queries = greenplumSessions(graph).flatMap((session) => {
    const coordinator = session.find(isCoordinator) ?? null;
    const executors = session.filter((node) => node !== coordinator && !isIdle(node.backend));
    return [...groupBy(executors, (node) => node.backend.executor?.command ?? null)].map(
      ([command, running]): QuerySlices => {
        const present = new Set(running.map((node) => `${node.instance.segment}/${node.backend.pid}`));
        const isPresent = ({ segment, pid }: { segment: number; pid: number }): boolean =>
          present.has(`${segment}/${pid}`);
        const roster =
          coordinator?.backend.executor?.memory?.dispatches.find((members) => members.some(isPresent)) ?? [];
        // The coordinator knows the slices of executors whose own memory and titles are out of reach.
        const slices = new Map(roster.map(({ segment, pid, slice }) => [`${segment}/${pid}`, slice]));
        const cells = running.map((node) =>
          cellOf(
            node,
            node.backend.executor?.slice ?? slices.get(`${node.instance.segment}/${node.backend.pid}`) ?? 0,
          ),
        );
        const frozen = session.filter(isFrozen);
        for (const { segment, pid, slice } of roster.filter((member) => !isPresent(member))) {
          // One that was stopped before it could read its command still looks idle.
          const late = frozen.find((node) => node.instance.segment === segment && node.backend.pid === pid);
          if (late) {
            cells.push(cellOf(late, slice));
            continue;
          }
          const unseen = segmentOf(graph, coordinator!.instance, segment)?.source === 'none';
          cells.push({
            slice,
            segment,
            state: unseen ? 'unseen' : 'done',
            subject: null,
            node: null,
            inCycle: false,
          });
        }
        if (coordinator) cells.push(cellOf(coordinator, 0));
        const kinds = new Set(cells.map(({ node }) => node && troubles.get(node)));
        const trouble =
          (['deadlock', 'orphaned', 'blocked', 'contended'] as const).find((kind) => kinds.has(kind)) ?? null;
        const segments = new Set(cells.map(({ segment }) => segment));
        const loads =
          trouble === 'deadlock' || trouble === 'orphaned'
            ? []
            : loadsOf(graph, session, running).filter(({ segment }) => segments.has(segment));
        return {
          session: running[0].backend.session!,
          command,
          coordinator,
          cells,
          laggard: laggardOf(cells, trouble) ?? busiestOf(cells, loads),
          loads,
          trouble,
        };
      },
    );
  });
  return queries.sort(
    (a, b) => SEVERITY.indexOf(a.trouble) - SEVERITY.indexOf(b.trouble) || a.session - b.session,
  );
}

/** From this look alone: in a healthy query, cells change all the time. */
function stateOf(node: Process): Pick<Cell, 'state' | 'subject'> {
  const { executor, waitEvent, process } = node.backend;
  const wait = executor?.memory?.wait;
  const plain = (state: CellState): Pick<Cell, 'state' | 'subject'> => ({ state, subject: null });
  if (node.activity === 'stopped') return plain('stopped');
  if (waitEvent?.type === 'Lock') return plain('locked');
  if (wait?.kind === 'send') return { state: 'sending', subject: wait.motion };
  if (wait?.kind === 'receive') return { state: 'receiving', subject: wait.motion };
  if (wait?.kind === 'share') return { state: 'sharing', subject: wait.share };
  if (wait || isIdle(node.backend) || (node.wait && node.wait.kind !== 'unknown')) return plain('waiting');
  if (node.activity === 'unseen') return plain(process && node.earlier ? 'stalled' : 'unseen');
  return plain(node.activity === 'sleeping' ? 'sleeping' : 'running');
}

function laggardOf(cells: Cell[], trouble: QuerySlices['trouble']): number | null {
  const onSegments = cells.filter(({ segment }) => segment >= 0);
  if (distinct(onSegments.map(({ segment }) => segment)).length < 2) return null;
  const causes = distinct(
    onSegments
      .filter(({ state }) => /^(running|locked|sleeping|stopped|unseen)$/.test(state))
      .map(({ segment }) => segment),
  );
  if (causes.length > 0 || trouble !== 'deadlock') return causes.length === 1 ? causes[0]! : null;
  // In a deadlock everyone waits, but one segment may wait for something else than the rest of its slice.
  const odd = new Set<number>();
  for (const slice of groupBy(onSegments, (cell) => cell.slice).values()) {
    const alike = new Map<string, number[]>();
    for (const { state, subject, segment } of slice)
      if (state === 'receiving') remember(alike, String(subject), () => []).push(segment);
    const [fewest, most, third] = [...alike.values()].sort((a, b) => a.length - b.length);
    if (fewest?.length === 1 && most && most.length > 1 && !third) odd.add(fewest[0]!);
  }
  return odd.size === 1 ? [...odd][0]! : null;
}

/** Executors that are done count too, since their time shows how evenly the work was spread. */
function loadsOf(graph: WaitGraph, session: Process[], running: Process[]): SegmentLoad[] {
  const seen = session.filter(({ instance, backend }) => (instance.segment ?? -1) >= 0 && backend.process);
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
  const isHeldOtherwise = cells.some(({ state }) => /^(locked|stopped|unseen)$/.test(state));
  if (isHeldOtherwise || loads.some(({ cores }) => cores === null)) return null;
  const [first, second] = loads.toSorted((a, b) => b.cores! - a.cores!);
  if (!first || !second || first.cores! < Math.max(BUSY_CORES, SKEW_RATIO * second.cores!)) return null;
  // Segments that all still work on their own rows wait for nobody, whichever the scheduler has just favoured.
  const waits = ({ segment }: SegmentLoad): boolean =>
    cells.some(
      (cell) => cell.segment === segment && /^(sending|receiving|sharing|stalled|done)$/.test(cell.state),
    );
  return loads.every((load) => load === first || waits(load)) ? first.segment : null;
}
