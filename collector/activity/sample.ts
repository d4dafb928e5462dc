import { subjectOf } from '../engines/locks.js';
import { applicationOf } from '../graph/describe.js';
import { isClientSession, namedServerOf, type Node } from '../graph/node.js';
import type { ShapeCache } from '../text/statement-shape.js';
import { namedServers, type LinkedVerdict } from '../verdict/verdict.js';
import { Blame, type Culprit, type Naming } from './blame.js';
import { activeSessions, type ActivePart } from './sessions.js';
import type { Use } from './use.js';

const NOBODY: Culprit = { root: null, rootStatement: null };

/** A part of one session's time in one look. */
export interface Share extends Pick<Culprit, 'holder' | 'sessionGroup'> {
  head: Node;
  use: Use;
  share: number;
}

const placesIn = (verdict: LinkedVerdict): Naming['placeOf'] =>
  namedServers(verdict).length > 1 ? ({ instance }) => ` on ${namedServerOf(instance)}` : () => '';

export const applicationNameOf = (node: Node): string =>
  applicationOf(node) || (isClientSession(node) ? '(unnamed)' : (node.backend?.type ?? ''));

/** What the active sessions do in one verdict. The shares of each session add up to one. */
export function sampleOf(verdict: LinkedVerdict, shapes: ShapeCache, placeOf = placesIn(verdict)): Share[] {
  const naming: Naming = {
    statementOf: ({ backend }) =>
      backend ? shapes.of(backend.query ?? '') || '(no statement)' : '(queued in the pooler)',
    applicationOf: applicationNameOf,
    placeOf,
  };
  const objectOf = ({ node, kind }: ActivePart, { backend }: Node): string | null => {
    const name = (kind === 'Lock' ? subjectOf(node)?.name : undefined) ?? node.wait?.object;
    return name ? `${name}${backend?.database ? ` in ${backend.database}` : ''}${placeOf(node)}` : null;
  };
  const blame = new Blame(verdict, naming);
  const sample: Share[] = [];
  for (const { head, parts } of activeSessions(verdict)) {
    const [statement, application] = [naming.statementOf(head), naming.applicationOf(head)];
    for (const part of parts) {
      const { kind, wait } = part;
      // Locks are read a moment after sessions, so the graph may have a wait that had not begun at this instant.
      const isHeldUp = kind === 'Lock' || kind === 'Pool' || (kind !== 'CPU' && !part.node.wait?.passing);
      const object = isHeldUp ? objectOf(part, head) : null;
      const blamed = isHeldUp ? blame.culpritsOf(head) : [];
      const culprits = blamed.length > 0 ? blamed : [NOBODY];
      for (const { root, rootStatement, holder, sessionGroup } of culprits)
        sample.push({
          head,
          holder,
          sessionGroup,
          use: { kind, wait, statement, application, object, root, rootStatement },
          share: 1 / parts.length / culprits.length,
        });
    }
  }
  return sample;
}
