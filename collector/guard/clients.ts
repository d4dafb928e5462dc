/** A pooled connection keeps the name, and the session's locks, of clients that have long gone on to other work. */
import type { SignalAction } from '../../agent/agent.js';
import type { Backend, Instance } from '../../agent/observation/types.js';
import type { Recheck } from '../engines/engine-rules.js';
import { lockKindOf } from '../engines/locks.js';
import { hasUnreadLocks, lockGroupsOf, locksOf } from '../graph/claims.js';
import type { Node } from '../graph/node.js';
import type { ClientSession } from './followers.js';

const POOLER_PROGRAMS = /^(pgbouncer|pgpool|odyssey|pgcat|pgagroal|pgdog|pg_doorman|proxysql)/;

/** What is proved of the client that a backend serves at this moment. */
export interface Client {
  /** Null if it has no name, or none is proved. */
  application: string | null;
  /** Why the backend's name is not taken for its client's. */
  nameDoubt?: string;
  /** Why a lock that outlasts transactions may be another client's. */
  lockDoubt?: string;
  /** The backend serves this client for as long as this stays the same. */
  proof?: Recheck['sameClient'];
}

/** What the looks have shown of one connection. */
interface Connection {
  firstName: string | null;
  isRenamed: boolean;
  isPooled: boolean;
  /** Every named pooler has answered since it was opened. */
  isChecked: boolean;
}

const keyOf = ({ pid, startedAt }: Backend): string => `${pid} ${startedAt}`;

export class Clients {
  private readonly byServer = new Map<string, Map<string, Connection>>();
  /** By the pids of the pools' connections. A pid may be any server's, which errs on the side of doubt. */
  private poolModes = new Map<number | null, string>();

  next(instances: Instance[], havePoolersAnswered: boolean): void {
    const pools = instances.flatMap(({ pooler }) => pooler?.pools ?? []);
    this.poolModes = new Map(pools.flatMap(({ mode, servers }) => servers.map(({ pid }) => [pid, mode])));
    for (const { server, source, backends, poolerHost } of instances) {
      if (source !== 'sql') continue;
      const [before, now] = [this.byServer.get(server), new Map<string, Connection>()];
      for (const backend of backends) {
        // It has no name yet.
        if (backend.state === null || backend.state === 'starting') continue;
        const known = before?.get(keyOf(backend));
        const firstName = known ? known.firstName : backend.application;
        now.set(keyOf(backend), {
          firstName,
          isRenamed: known?.isRenamed === true || firstName !== backend.application,
          isPooled:
            known?.isPooled === true ||
            this.poolModes.has(backend.pid) ||
            (poolerHost !== undefined && backend.client?.replace(/:\d+$/, '') === poolerHost) ||
            POOLER_PROGRAMS.test(backend.process?.client?.command ?? ''),
          isChecked: known !== undefined && (known.isChecked || havePoolersAnswered),
        });
      }
      this.byServer.set(server, now);
    }
  }

  of(node: ClientSession): Client {
    const { backend } = node;
    const doubt = doubtOf(this.byServer.get(node.instance.server)?.get(keyOf(backend)));
    if (!doubt) return { application: backend.application, proof: 'application' };
    const turn = node.pooled && sameTurn(backend, node.earlier);
    const keepsConnection = turn && this.poolModes.get(backend.pid) === 'session';
    return {
      application: turn ? (node.pooled?.application ?? null) : null,
      proof: turn,
      ...(!turn && { nameDoubt: `${doubt}, so its name may be an earlier client's` }),
      ...(!keepsConnection && { lockDoubt: `${doubt}, so an advisory lock on it may be another client's` }),
    };
  }
}

function doubtOf(connection: Connection | undefined): string | undefined {
  if (connection?.isPooled) return 'it is a pooled connection';
  if (connection?.isRenamed) return 'it has had two names, as a pooled connection does';
  return connection?.isChecked ? undefined : 'it may belong to a pooler that cannot be read';
}

/**
 * The console and the server are not read at one instant. The console's word is about this transaction if that began
 * before the last look but one, and is still there when the signal is sent.
 */
function sameTurn(now: Backend, earlier: Backend | undefined): Client['proof'] {
  const { transactionStartedAt, stateChangedAt } = now;
  if (transactionStartedAt !== null && transactionStartedAt === earlier?.transactionStartedAt)
    return 'transaction';
  if (stateChangedAt !== null && stateChangedAt === earlier?.stateChangedAt) return 'state';
  return undefined;
}

/** A terminate takes all the locks of a connection. A cancel takes none, but is in vain if others wait for this one. */
export function touchesAdvisoryLock(node: Node, action: SignalAction): boolean {
  const locks =
    action === 'cancel'
      ? (node.contended ?? [])
      : [...locksOf(node).filter(({ granted }) => granted), ...lockGroupsOf(node)];
  return (
    locks.some((lock) => lockKindOf(node, lock) === 'advisory') ||
    (action === 'terminate' && hasUnreadLocks(node))
  );
}
