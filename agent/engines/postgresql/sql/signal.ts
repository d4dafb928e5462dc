import type { SignalAction } from '../../../agent.js';
import { select, type Session } from './session.js';

export const SIGNAL_FUNCTIONS = { cancel: 'pg_cancel_backend', terminate: 'pg_terminate_backend' };

/** Signals the backend that `precondition`, a condition on pg_stat_activity, selects. False if there is none. */
export async function signalBackend(
  session: Session,
  action: SignalAction,
  precondition: string,
): Promise<boolean> {
  const [rows] = await select<[{ signalled: boolean }]>(
    session,
    `select ${SIGNAL_FUNCTIONS[action]}(pid) as signalled from pg_stat_get_activity(null) where ${precondition}`,
  );
  return rows[0]?.signalled ?? false;
}
