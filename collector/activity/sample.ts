import { isClientSession, namedServerOf, type Node } from '../graph/node.js';
import { subjectOf } from '../graph/queues.js';
import { namedServers, type Verdict } from '../verdict/verdict.js';
import { Blame, type Culprit, type Naming } from './blame.js';
import { activeSessions, type Doing } from './sessions.js';
import type { ShapeCache } from './statement-shape.js';
import type { Use } from './use.js';

const NOBODY: Culprit = { root: null, rootStatement: null };

/** What the active sessions do in one verdict. The shares of each session add up to one. */
export function sampleOf(verdict: Verdict, shapes: ShapeCache): { use: Use; share: number }[] {
  const hasSeveralServers = namedServers(verdict).length > 1;
  const naming: Naming = {
    statementOf: ({ backend }) => shapes.of(backend!.query ?? '') || '(no statement)',
    applicationOf: (node) =>
      node.backend!.application || (isClientSession(node) ? '(unnamed)' : node.backend!.type!),
    placeOf: ({ instance }) => (hasSeveralServers ? ` on ${namedServerOf(instance)}` : ''),
  };
  const objectOf = ({ node, kind }: Doing, { backend }: Node): string | null => {
    const name = (kind === 'Lock' ? subjectOf(node)?.name : undefined) ?? node.wait?.object;
    return name
      ? `${name}${backend!.database ? ` in ${backend!.database}` : ''}${naming.placeOf(node)}`
      : null;
  };
  const blame = new Blame(verdict, naming);
  const sample: { use: Use; share: number }[] = [];
  for (const { head, doings } of activeSessions(verdict)) {
    const [statement, application] = [naming.statementOf(head), naming.applicationOf(head)];
    for (const doing of doings) {
      const { kind, wait } = doing;
      // Locks are read a moment after sessions, so the graph may have a wait that had not begun at this instant.
      const isHeldUp = kind === 'Lock' || (kind !== 'CPU' && !doing.node.wait?.passing);
      const object = isHeldUp ? objectOf(doing, head) : null;
      const blamed = isHeldUp ? blame.culpritsOf(head) : [];
      const culprits = blamed.length > 0 ? blamed : [NOBODY];
      for (const { root, rootStatement } of culprits)
        sample.push({
          use: { kind, wait, statement, application, object, root, rootStatement },
          share: 1 / doings.length / culprits.length,
        });
    }
  }
  return sample;
}
