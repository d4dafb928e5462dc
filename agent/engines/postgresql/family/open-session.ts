import type { Endpoint } from '../../../connect/endpoint-schema.js';
import { openConnection } from '../connect/open.js';
import type { Target } from '../connect/target.js';
import type { NewConnection } from './driver.js';
import { DRIVERS } from './drivers.js';
import { InputError } from '../../../errors.js';
import { InstanceWatcher, refuseIfConnectionsHang } from './instance.js';
import { readSettings, type Session } from '../sql/session.js';

const CONNECT_TIMEOUT_MILLIS = 4000;

/** The connection to a server that the user named. */
export const watchNamedServer = (target: Target): InstanceWatcher =>
  new InstanceWatcher(target.endpoints[0], (signal) => openSession(target, signal), CONNECT_TIMEOUT_MILLIS);

/** Opens the first endpoint that answers and suits `target_session_attrs`. */
export async function openSession(target: Target, signal: AbortSignal): Promise<Session> {
  const wanted = target.parameters.target_session_attrs || 'any';
  let failure: unknown;
  for (const kind of wanted === 'prefer-standby' ? ['standby', 'any'] : [wanted]) {
    for (const endpoint of target.endpoints) {
      try {
        await refuseIfConnectionsHang(endpoint, target);
        const session = await openRecognised(target, endpoint, signal);
        if (suits(session.settings, kind)) return session;
        await session.client.end();
        // No refusal of us: in a failover it is so for a moment.
        failure = new Error(`no server is ${kind}, as target_session_attrs asks`);
      } catch (error) {
        failure = error;
      }
    }
  }
  throw failure;
}

async function openRecognised(target: Target, endpoint: Endpoint, signal: AbortSignal): Promise<Session> {
  const connection = await openConnection(target, endpoint, '', signal);
  let shown: Promise<Map<string, string>> | undefined;
  const opened: NewConnection = {
    target,
    connection,
    signal,
    settings: () => (shown ??= readSettings(connection)),
  };
  for (const driver of DRIVERS) {
    const session = await driver.recognise(opened);
    if (session) return session;
  }
  await connection.client.end();
  throw new InputError('the server is of no known engine');
}

function suits(settings: Map<string, string>, kind: string): boolean {
  const readOnly = settings.get('transaction_read_only') === 'on';
  // PostgreSQL 13 has no in_hot_standby; there a standby is read-only without having been asked to be.
  const standby = settings.has('in_hot_standby')
    ? settings.get('in_hot_standby') === 'on'
    : readOnly && settings.get('default_transaction_read_only') === 'off';
  return { 'read-write': !readOnly, 'read-only': readOnly, primary: !standby, standby }[kind] ?? true;
}
