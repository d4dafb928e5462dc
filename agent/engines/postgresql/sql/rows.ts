import { remember } from '../../../collections.js';
import { bareBackend, type Backend, type Instance, type Lock } from '../../../observation/types.js';
import { decodeText } from './encoding.js';
import { addForeignServers } from './foreign.js';
import { describeObject, tagOf } from './lock-object.js';
import type { Names } from './names.js';
import { toMillis, type ActivityRow, type LockRow, type Views } from './views.js';
import type { BackendDetails } from './wait-details.js';

export const HIDDEN_QUERY = '<insufficient privilege>';

/** Greenplum 6 has only these three reasons, where later engines have wait events. */
const WAITING_REASONS: Record<string, Backend['waitEvent']> = {
  lock: { type: 'Lock', name: 'lock' },
  replication: { type: 'IPC', name: 'SyncRep' },
  resgroup: { type: 'ResourceGroup', name: 'ResourceGroup' },
};

/** Turns the rows of the views into an observation, the same for every engine. */
export function observeRows(
  views: Views & BackendDetails,
  names: Names,
): Pick<Instance, 'clock' | 'backends' | 'locks' | 'prepared' | 'replication'> {
  const backends = new Map(views.activity.map((row) => [row.pid, backendOf(row, names)]));
  const preparedTransactions = new Map<string | null, string>();
  for (const row of views.locks) {
    if (row.pid === null) {
      if (row.locktype === 'transactionid')
        preparedTransactions.set(row.transactionid, row.virtualtransaction);
      continue;
    }
    // A backend takes locks before it appears in pg_stat_activity.
    const { pid } = row;
    remember(backends, pid, () => bareBackend(pid)).session ??= sessionOf(row.mppsessionid);
  }
  for (const field of ['snapshotBlockers', 'progress', 'rowLockers'] as const)
    for (const [pid, value] of Object.entries<unknown>(views[field] ?? {}))
      Object.assign(backends.get(Number(pid)) ?? {}, { [field]: value });
  addForeignServers(backends, views.locks, names);
  return {
    ...(views.replication && { replication: views.replication }),
    clock: views.clock,
    backends: [...backends.values()],
    locks: views.locks.map((row) => lockOf(row, names)),
    prepared: views.prepared.map((row) => ({
      gid: decodeText(row.gid, names.encoding(row.dbid)),
      xid: row.transaction,
      transaction: preparedTransactions.get(row.transaction) ?? null,
      database: names.database(row.dbid),
      owner: names.role(row.ownerid),
      preparedAt: toMillis(row.prepared),
    })),
  };
}

const sessionOf = (id: number | null | undefined): number | null => (id && id > 0 ? id : null);

function backendOf(row: ActivityRow, names: Names): Backend {
  const query = row.query && decodeText(row.query, names.encoding(row.datid));
  return {
    pid: row.pid,
    type: row.backend_type ?? null,
    database: names.database(row.datid),
    user: names.role(row.usesysid),
    application: row.application_name || null,
    client: row.client_addr
      ? `${row.client_addr}:${row.client_port}`
      : row.client_port === -1
        ? 'local socket'
        : null,
    state: row.state,
    query: query || null,
    ...((row.is_cut || row.is_full) && { isCut: true }),
    waitEvent: row.wait_event_type
      ? { type: row.wait_event_type, name: row.wait_event ?? '' }
      : (WAITING_REASONS[row.waiting_reason ?? ''] ?? null),
    startedAt: toMillis(row.backend_start),
    transactionStartedAt: toMillis(row.xact_start),
    queryStartedAt: toMillis(row.query_start),
    stateChangedAt: toMillis(row.state_change),
    hasTransactionId: row.has_xid,
    // Parallel apply workers have a leader too, but share no locks with it.
    leaderPid: row.backend_type === 'parallel worker' ? (row.leader_pid ?? null) : null,
    session: sessionOf(row.sess_id),
    resourceGroup: row.rsgid ? { id: row.rsgid, name: row.rsgname ?? String(row.rsgid) } : null,
    ...(names.isSuperuser(row.usesysid) && { superuser: true }),
    ...(row.backend_xmin !== null && { xmin: Number(row.backend_xmin) }),
  };
}

function lockOf(row: LockRow, names: Names): Lock {
  return {
    tag: tagOf(row),
    type: row.locktype,
    object: describeObject(row, names),
    mode: row.mode,
    granted: row.granted,
    pid: row.pid,
    transaction: row.virtualtransaction,
    waitStartedAt: toMillis(row.waitstart ?? null),
  };
}
