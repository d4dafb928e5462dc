import type { Node } from '../../collector/graph/node.js';
import type { Stacks } from '../../collector/stacks/stacks.js';
import type { Row } from '../rows/rows.js';
import { stackRows } from '../rows/stack-rows.js';
import type { ReportedStacks, StackedProcess } from './json-types.js';

const GRID_COLUMNS = 110;

export const stackReportRows = (stacks: Stacks): Row[] => stackRows(stacks, GRID_COLUMNS);

const processesOf = (nodes: Node[]): StackedProcess[] =>
  nodes.map(({ label, instance, backend }) => ({ label, server: instance.server, pid: backend!.pid }));

export const reportedStacks = ({ groups, refusals, inferred }: Stacks): ReportedStacks => ({
  groups: groups.map(({ summary, nodes, frames }) => ({
    summary,
    processes: processesOf(nodes),
    frames: frames.map(({ name, file, offset }) => ({ name, file, offset })),
  })),
  refusals: refusals.map(({ reason, nodes }) => ({ reason, processes: processesOf(nodes) })),
  inferred: inferred.map(({ query, places, cycle }) => ({
    session: query.session,
    segment: query.laggard,
    places,
    cycle,
  })),
});
