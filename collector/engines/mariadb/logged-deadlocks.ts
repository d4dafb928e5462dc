/** A deadlock that InnoDB has ended, and written down. */
import { distinct } from '../../../agent/collections.js';
import { wantedLock } from '../../graph/claims.js';
import type { FindingGraph } from '../../graph/findings.js';
import { statementWait } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { listOf } from '../../text/words.js';
import type { Aftermath } from '../wait-rule.js';

export function addLoggedWaits(graph: WaitGraph): void {
  for (const instance of graph.now.instances.filter(({ engine }) => engine?.family === 'mariadb')) {
    const members = instance.trace?.members ?? [];
    const byKey = new Map(members.map(({ key, pid }) => [key, graph.process(instance, pid!)!]));
    for (const { key, blockers } of members) {
      const node = byKey.get(key)!;
      const { object } = wantedLock(node)!;
      const on = blockers.map((blocker) => byKey.get(blocker)!);
      node.wait = statementWait(node, { kind: 'lock', on, what: object, object, timing: 'at least' });
    }
  }
}

export function aftermath({ roots, cycle }: FindingGraph): Aftermath | null {
  const trace = roots[0]?.instance.trace;
  if (!trace) return null;
  const pid = trace.members.find(({ isVictim }) => isVictim)?.pid;
  const victim = roots.find(({ backend }) => backend?.pid === pid)?.label ?? 'one of them';
  const objects = listOf(distinct(cycle.flatMap(({ wait }) => wait.object ?? [])), 2);
  return {
    summary: `${listOf(roots.map(({ label }) => label))} waited for each other, over ${objects}, until InnoDB rolled back ${victim}`,
    ending: `InnoDB rolled back the transaction of ${victim}, with error 1213.`,
    advice: 'End nobody for this. Have the program that gets error 1213 run its transaction again',
  };
}
