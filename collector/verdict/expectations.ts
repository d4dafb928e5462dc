/** Waits and long work that the user has named as normal here. */
import { groupBy } from '../../agent/collections.js';
import { subjectOf } from '../engines/locks.js';
import { locksHeldBy } from '../graph/claims.js';
import { applicationOf, fullLabel, isHeldUp } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import { ownerOf, type Node, type Waiting } from '../graph/node.js';
import { isLockWaiter } from '../graph/queues.js';
import { matchesAll } from '../text/name-patterns.js';

export type Expectation = Partial<Record<'application' | 'user' | 'database' | 'object', RegExp>>;

/** Whoever waits or works, and the names of what it waits for or holds. */
export interface Subject {
  application?: string | null;
  user?: string | null;
  database?: string | null;
  objects: () => (string | undefined)[];
}

/** A field that is not known matches nothing. */
export const describes = (rules: Expectation[], subject: Subject): boolean =>
  rules.some(
    ({ object, ...patterns }) =>
      matchesAll(patterns, subject) &&
      (!object || subject.objects().some((name) => name !== undefined && object.test(name))),
  );

function subjectOfNode(node: Node, objects: Subject['objects']): Subject {
  const session = ownerOf(node);
  const { user, database } = session.pooled ??
    session.backend ?? { user: node.prepared?.owner, database: node.prepared?.database };
  return { application: applicationOf(session), user, database, objects };
}

/** A rule for a table covers its rows. */
function awaitedBy(node: Waiting): (string | undefined)[] {
  const subject = isLockWaiter(node) ? subjectOf(node) : undefined;
  return [node.wait.object, subject?.name, subject?.table];
}

/** A deadlock never is, and neither is a wait that holds up a session that no rule describes. */
export function isExpected(rules: Expectation[], { kind, roots, blocked }: FindingGraph): boolean {
  if (rules.length === 0 || kind === 'deadlock') return false;
  const sessions = [...groupBy(blocked.filter(isHeldUp), (node) => ownerOf(node)).values()];
  if (sessions.length === 0)
    return roots.every((root) => describes(rules, { objects: () => [fullLabel(root), root.label] }));
  return sessions.every((waiters) =>
    describes(
      rules,
      subjectOfNode(waiters[0], () => waiters.flatMap(awaitedBy)),
    ),
  );
}

/** For the session of a notice. */
export const isExpectedWork = (rules: Expectation[], node: Node): boolean =>
  rules.length > 0 &&
  describes(
    rules,
    subjectOfNode(node, () => [node.label, ...locksHeldBy(node).map(({ object }) => object)]),
  );
