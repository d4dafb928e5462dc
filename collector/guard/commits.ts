/**
 * A signal that reaches a commit is kept until its wait for the standby, and ends that wait: the client hears of a
 * success that only one server has. No view says that a backend is committing, and a statement outside a transaction
 * block commits under its own text. So a session is signalled only where it is known not to be.
 */
import { isIdle } from '../../agent/observation/types.js';
import { NOTIFY_LOCK } from '../../agent/engines/postgresql/sql/names.js';
import { mayHaveWritten, quoteLiteral } from '../advice/steps.js';
import { wantedLock } from '../graph/claims.js';
import { isFrozen, isGroup, ownerOf, targetsOf, type Node } from '../graph/node.js';
import { reachable } from '../graph/reduce.js';

// These patterns read the same to JavaScript and to the server.
const COMMENTS = String.raw`(\s|;|--[^\n]*\n|/\*([^*]|\*(?!/))*\*/)*`;
const COMMIT_STATEMENT = String.raw`^${COMMENTS}(commit|end|prepare\s+transaction|rollback\s+prepared|(retry )?distributed (prepare|commit))(?!\w)`;
/** The wait events of a statement that is still running, and can fail cleanly. Any other may be a commit's. */
const STATEMENT_EVENT = `^(${[
  '(Lock|Client|BufferPin)/',
  'Timeout/(PgSleep|Vacuum)',
  'IO/(BufFile|Aio|CopyFile|DataFile(Read|Prefetch|Write|Extend))',
  'IPC/(AppendReady|BgWorker|BtreePage|BufferIo|ExecuteGather|Hash|MessageQueue|Parallel|SafeSnapshot)',
].join('|')})`;

const [commitStatement, statementEvent] = [COMMIT_STATEMENT, STATEMENT_EVENT].map(
  (pattern) => new RegExp(pattern, 'i'),
) as [RegExp, RegExp];

/** Whatever it waits for on other servers can be seen, and so can be judged in its place. */
function waitsForSeenProcesses(node: Node): boolean {
  const targets = [...reachable(targetsOf(node), (each) => (isGroup(each) ? targetsOf(each) : []))];
  const isElsewhere = node.wait?.delegated || node.session;
  return Boolean(isElsewhere) && targets.length > 0 && targets.every((each) => each.backend || isGroup(each));
}

function mayBeCommitting(node: Node): boolean {
  const { backend, wait } = node;
  if (!backend) return false;
  const { waitEvent, query } = backend;
  if (wait?.kind === 'standby' || waitEvent?.name === 'SyncRep') return true;
  if (!isIdle(backend) && commitStatement.test(query ?? '')) return true;
  if (wantedLock(node)?.object === NOTIFY_LOCK) return true;
  if (!mayHaveWritten(node)) return false;
  // It will act on a signal when it can run again, wherever that is.
  if (isFrozen(node)) return !isIdle(backend);
  if (!waitEvent || statementEvent.test(`${waitEvent.type}/${waitEvent.name}`)) return false;
  return !waitsForSeenProcesses(node);
}

/** The sessions that may be committing or preparing, on their own server or through a process that works for them. */
export function committingAmong(nodes: Node[]): Set<Node> {
  return reachable(nodes.filter(mayBeCommitting), (node) => [ownerOf(node), node.caller ?? node]);
}

/** Conditions on pg_stat_activity that fail if it has begun to commit since the look. */
export function notCommitting(node: Node): string[] {
  const noCommitStatement = `(state LIKE 'idle%' OR query !~* ${quoteLiteral(COMMIT_STATEMENT)})`;
  if (node.instance.engine && node.instance.engine.versionNumber < 90600) return [noCommitStatement];
  const harmless = [
    'wait_event IS NULL',
    `wait_event_type || '/' || wait_event ~* ${quoteLiteral(STATEMENT_EVENT)}`,
    !mayHaveWritten(node) && 'backend_xid IS NULL',
    waitsForSeenProcesses(node) && "wait_event_type = 'Extension'",
  ];
  return [noCommitStatement, `(${harmless.filter(Boolean).join(' OR ')})`];
}
