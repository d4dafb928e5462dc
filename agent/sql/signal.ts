import type { Backend } from '../observation.js';
import { select, type Session } from './session.js';
import { micros } from './views.js';

export type SignalAction = 'cancel' | 'terminate';

/**
 * Signals a backend only if it is the one that was seen, still in the same transaction: pids are
 * reused, and a pooled connection moves on to someone else's work. Returns false if it is not.
 */
export async function signalBackend(session: Session, seen: Backend, action: SignalAction): Promise<boolean> {
  const unchanged = (column: string, millis: number | null): string =>
    `${micros(column)} is not distinct from ${millis === null ? 'null' : Math.round(millis * 1000)}`;
  if (seen.startedAt === null) throw new Error('this role cannot see enough of that backend to identify it');
  const [rows] = await select<[{ signalled: boolean }]>(
    session,
    `select ${action === 'cancel' ? 'pg_cancel_backend' : 'pg_terminate_backend'}(pid) as signalled
      from pg_stat_get_activity(null)
      where pid = ${Math.trunc(seen.pid)} and ${unchanged('backend_start', seen.startedAt)}
        and ${unchanged('xact_start', seen.transactionStartedAt)}`,
  );
  return rows[0]?.signalled ?? false;
}
