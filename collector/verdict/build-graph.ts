import { groupBy } from '../../agent/collections.js';
import { isTraced, type Look } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { ALL_RULES, EVENT_CLASSES } from '../engines/wait-kinds.js';
import { PASSES } from '../engines/wait-rule.js';
import { plainActivityOf } from '../graph/activity.js';
import { processorUseOf } from '../graph/processor.js';
import { WaitGraph } from '../graph/wait-graph.js';

/** The wait-for graph of the waits that lasted, with no progress, from one look to the next. */
export function buildGraph(before: Look | undefined, now: Look): WaitGraph {
  const graph = new WaitGraph(before, now);
  const engines = groupBy(now.instances, rulesOf);
  if (!isTraced(now))
    for (const node of graph.withEvents) node.event = EVENT_CLASSES.of(node.backend.waitEvent);
  for (const [engine, instances] of engines) engine.identify(graph, instances);
  graph.processes.forEach((node) => {
    node.processor = processorUseOf(node, graph.gapMillis);
    node.activity = plainActivityOf(node) ?? rulesOf(node.instance).activityOf(graph, node);
  });
  if (isTraced(now)) {
    for (const { find } of ALL_RULES) find.traced?.(graph);
    return graph;
  }
  // In a first look no wait has lasted, and the rules have only wait events to explain.
  if (!before && !graph.withEvents.some(({ activity }) => activity === 'waiting')) return graph;
  for (const pass of PASSES) {
    if (pass === 'last') for (const engine of engines.keys()) engine.prune(graph);
    for (const { find } of ALL_RULES) find[pass]?.(graph);
  }
  return graph;
}
