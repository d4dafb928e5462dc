import { distinct, groupBy, remember } from '../../../agent/collections.js';
import { isIdle } from '../../../agent/observation/types.js';
import type { FindingGraph } from '../../graph/findings.js';
import { isFrozen, type Node } from '../../graph/node.js';
import type { Cell, CellState, QuerySlices } from '../../graph/slices.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { greenplumSessions, isCoordinator, segmentOf } from './sessions.js';

const SEVERITY = ['deadlock', 'orphaned', 'blocked', 'contended', null];

/** `findings` are worst first. */
export function querySlices(graph: WaitGraph, findings: FindingGraph[]): QuerySlices[] {
  if (graph.sessions.size === 0) return [];
  const inCycle = new Set(findings.flatMap(({ cycle }) => cycle));
  const troubles = new Map(
    findings
      .toReversed()
      .flatMap(({ kind, roots, blocked }) => [...roots, ...blocked].map((node) => [node, kind] as const)),
  );
  const cellOf = (node: Node, slice: number): Cell => ({
    slice,
    segment: node.instance.segment ?? -1,
    ...stateOf(node),
    node,
    inCycle: inCycle.has(node),
  });

  const queries = greenplumSessions(graph).flatMap((session) => {
    const coordinator = session.find(isCoordinator) ?? null;
    const executors = session.filter((node) => node !== coordinator && !isIdle(node.backend!));
    return [...groupBy(executors, (node) => node.backend!.executor?.command ?? null)].map(
      ([command, running]): QuerySlices => {
        const present = new Set(running.map((node) => `${node.instance.segment}/${node.backend!.pid}`));
        const isPresent = ({ segment, pid }: { segment: number; pid: number }): boolean =>
          present.has(`${segment}/${pid}`);
        const roster =
          coordinator?.backend!.executor?.memory?.dispatches.find((members) => members.some(isPresent)) ?? [];
        // The coordinator knows the slices of executors whose own memory and titles are out of reach.
        const slices = new Map(roster.map(({ segment, pid, slice }) => [`${segment}/${pid}`, slice]));
        const cells = running.map((node) =>
          cellOf(
            node,
            node.backend!.executor?.slice ?? slices.get(`${node.instance.segment}/${node.backend!.pid}`) ?? 0,
          ),
        );
        const frozen = session.filter(isFrozen);
        for (const { segment, pid, slice } of roster.filter((member) => !isPresent(member))) {
          // One that was stopped before it could read its command still looks idle.
          const late = frozen.find((node) => node.instance.segment === segment && node.backend!.pid === pid);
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
        return {
          session: running[0]!.backend!.session!,
          command,
          coordinator,
          cells,
          laggard: laggardOf(cells, trouble),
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
function stateOf(node: Node): Pick<Cell, 'state' | 'subject'> {
  const { executor, waitEvent, process } = node.backend!;
  const wait = executor?.memory?.wait;
  const plain = (state: CellState): Pick<Cell, 'state' | 'subject'> => ({ state, subject: null });
  if (node.activity === 'stopped') return plain('stopped');
  if (waitEvent?.type === 'Lock') return plain('locked');
  if (wait?.kind === 'send') return { state: 'sending', subject: wait.motion };
  if (wait?.kind === 'receive') return { state: 'receiving', subject: wait.motion };
  if (wait?.kind === 'share') return { state: 'sharing', subject: wait.share };
  if (wait || isIdle(node.backend!) || (node.wait && node.wait.kind !== 'unknown')) return plain('waiting');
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
