import { distinct } from '../../agent/collections.js';
import { describeGroup, type Lock } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { hasUnreadLocks, lockGroupsOf, locksOf } from '../graph/claims.js';
import { nameOf, predicateOf } from '../graph/describe.js';
import { LOCK_MODES } from '../graph/lock-modes.js';
import { preparedNode } from '../graph/lock-owners.js';
import type { Node } from '../graph/node.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { capitalised, count, listOf } from '../text/words.js';
import { olderThan, type NoticeCheck } from './notice.js';

const locksHeldBy = (node: Node): Lock[] =>
  node.backend
    ? locksOf(node)
    : node.instance.locks.filter(
        ({ pid, transaction }) => pid === null && transaction === node.prepared!.transaction,
      );

/** A part of a two-phase commit that is still going on belongs to the session that commits. */
function isLeftAlone(graph: WaitGraph, prepared: Node): boolean {
  const [lock] = locksHeldBy(prepared);
  return !lock || rulesOf(prepared.instance).keeperOf(graph, prepared, lock) === prepared;
}

/** In words, or undefined if the transaction is in nobody's way and cannot be. */
function holdingsOf(node: Node): string | undefined {
  const objects = locksHeldBy(node)
    .filter(
      ({ type, object }) =>
        !/^(virtualxid|transactionid|distributed xid|shard)$/.test(type) && !object.startsWith('index '),
    )
    .sort((a, b) => LOCK_MODES.indexOf(b.mode) - LOCK_MODES.indexOf(a.mode))
    .map(({ object }) => object);
  const holdings = [
    ...(objects.length > 0 ? [`locks on ${listOf(distinct(objects), 2)}`] : []),
    ...lockGroupsOf(node).slice(0, 1).map(describeGroup),
  ];
  if (holdings.length > 0) return holdings.join(', and ');
  return node.prepared || node.backend!.hasTransactionId || node.backend!.xmin !== undefined
    ? 'back vacuum'
    : hasUnreadLocks(node)
      ? 'whatever it has locked since the lock table was read'
      : undefined;
}

export const idleTransactions: NoticeCheck = ({ graph, sessions, stuckAfterMillis }) => {
  const idle = sessions.filter(
    ({ activity, backend, earlier }) =>
      activity === 'idle in transaction' &&
      !backend!.hold &&
      backend!.stateChangedAt === earlier!.stateChangedAt,
  );
  const prepared = graph.now.instances
    .flatMap((instance) =>
      instance.prepared.map((one) => preparedNode(graph.nodes, instance, one.transaction ?? one.xid, one)),
    )
    .filter(({ contended }) => !contended);
  const nodes = olderThan(
    stuckAfterMillis,
    [...idle, ...prepared],
    (node) => node.backend?.stateChangedAt ?? node.prepared?.preparedAt,
  ).filter((node) => holdingsOf(node) && (node.backend ?? isLeftAlone(graph, node)));
  const [oldest] = nodes;
  if (!oldest) return [];
  const enginesAdvice = oldest.prepared && rulesOf(oldest.instance).preparedAdvice(oldest);
  const others =
    nodes.length > 1
      ? ` ${count(nodes.length - 1, 'other transaction')} ${nodes.length > 2 ? 'have' : 'has'} idled for long too.`
      : '';
  return [
    {
      kind: 'idle-transaction',
      nodes,
      summary: capitalised(
        `${nameOf(oldest)} ${predicateOf(oldest)} and holds ${holdingsOf(oldest)}. Nobody waits for it now.${others}`,
      ),
      advice: `The next statement that conflicts will wait for it. ${enginesAdvice ?? 'Have its client commit or roll back; idle_in_transaction_session_timeout sets a limit'}.`,
    },
  ];
};
