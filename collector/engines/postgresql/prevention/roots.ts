/** What keeps a root from getting in the way again. */
import { isLoopback } from '../../../../agent/connect/endpoint.js';
import { lockObjectOf } from '../../../../agent/engines/postgresql/sql/lock-object.js';
import type { Backend, Lock } from '../../../../agent/observation/types.js';
import { ageOf, clientHostOf, isAtWork, nameOf } from '../../../graph/describe.js';
import type { FindingGraph } from '../../../graph/findings.js';
import {
  isClientSession,
  isFrozen,
  isProcess,
  ownerOf,
  type Node,
  type Process,
} from '../../../graph/node.js';
import type { Measure } from '../../../text/measures.js';
import { stopsWork, tableOfRow } from '../locks.js';
import { isQuery, statementsOfSession } from '../sql/trees.js';
import { isOnTable, safeFormForHolder, type StatementLocks } from './lock-waits.js';
import { adviceOnRewrite } from './safe-forms.js';
import { idleLimitFor, keepAlivesFor, limitFor, settingFor } from './settings.js';

export function preventRoot(rules: StatementLocks, root: Node, finding: FindingGraph): Measure[] {
  if (root.kind === 'prepared')
    return [
      {
        text: 'No timeout ends a prepared transaction. Have its transaction manager settle those in pg_prepared_xacts whenever it starts',
      },
    ];
  if (!isProcess(root) || isFrozen(root) || root.backend.hold) return [];
  const session = ownerOf(root);
  if (!isClientSession(session)) return [];
  const { backend } = session;
  const isResting = session.activity === 'idle in transaction' && !isAtWork(session);
  return [
    ...forLostClient(session, isResting),
    ...forItsLocks(rules, session, isResting, finding),
    ...(isResting ? forIdling(session, backend) : []),
  ];
}

function forIdling(session: Process, { stateChangedAt }: Backend): Measure[] {
  const limit = idleLimitFor(session, ageOf(session, stateChangedAt) ?? 0);
  return settingFor(session, 'idle_in_transaction_session_timeout')
    ? limit
    : [
        {
          text: `Have ${nameOf(session)} commit before it waits for anything else. This server has no setting that ends an idle transaction`,
        },
      ];
}

function forLostClient(session: Process, isResting: boolean): Measure[] {
  const { client, process, state } = session.backend;
  if (process?.clientLoss === 'silent') return keepAlivesFor(session);
  if (process?.clientLoss === 'closed' && state === 'active')
    return limitFor(session, {
      purpose: 'Have the server end a statement whose client has left',
      values: { client_connection_check_interval: 2000 },
    });
  // A socket that has nothing to send shows nothing of a host that has gone.
  const mayHaveVanished =
    isResting &&
    !process?.client &&
    !session.pooled &&
    /:\d+$/.test(client ?? '') &&
    !isLoopback(clientHostOf(session));
  const [keepAlives] =
    mayHaveVanished && !settingFor(session, 'tcp_keepalives_idle')?.value ? keepAlivesFor(session) : [];
  return keepAlives
    ? [
        {
          text: `If the host of its client can vanish, set tcp_keepalives_idle and ${settingFor(session, 'tcp_user_timeout') ? 'tcp_user_timeout' : 'tcp_keepalives_interval'} to some seconds, so that the server notices`,
        },
      ]
    : [];
}

function forItsLocks(
  rules: StatementLocks,
  session: Process,
  isResting: boolean,
  { behind }: FindingGraph,
): Measure[] {
  const lock = session.contended?.find(stopsWork);
  if (lock) return forTableLock(rules, session, lock, isResting);
  const waitsForRows = behind.get(session)?.some(tableOfRow);
  if (!waitsForRows || isResting || session.slowness || session.backend.transactionStartedAt === null)
    return [];
  return [
    {
      text: `Have ${nameOf(session)} work in shorter transactions, since it keeps each row that it writes until it commits`,
    },
  ];
}

function forTableLock(rules: StatementLocks, session: Process, lock: Lock, isResting: boolean): Measure[] {
  const form = safeFormForHolder(rules, session, lock);
  if (form.length > 0 || isResting) return form;

  const running =
    session.backend.state === 'active' && !isAtWork(session) ? statementsOfSession(session) : [];
  const serialised = rules.writesInTurn(session, lock, running);
  const [advice] = serialised
    ? [serialised]
    : running
        .filter((each) => isOnTable(each, lockObjectOf(lock).relation?.name))
        .flatMap((statement) => adviceOnRewrite(statement) ?? []);
  if (advice) return [advice];
  // Its latest statement cannot have taken such a lock.
  const hasMovedPast = isAtWork(session) || running.some(({ tree }) => isQuery(tree));
  return [
    {
      text: hasMovedPast
        ? `Have ${nameOf(session)} commit as soon as it has done what needs ${lock.mode} on ${lock.object}, and do the rest in another transaction`
        : `The statement of ${nameOf(session)} needs ${lock.mode} on ${lock.object} for as long as it runs, so run it when nobody else needs that`,
    },
  ];
}
