import { labelOf } from '../../../connect/endpoint.js';
import type { Target } from '../connect/target.js';
import { messageOf } from '../../../errors.js';
import { watchNamedServer } from '../family/open-session.js';
import { dialectOf, onlyRow, select, type Session } from './session.js';

/** Whose backends the connected role may cancel and terminate. */
interface SignalRights {
  /** Quoted where SQL needs it. */
  role: string;
  /** The signalling functions that it may not execute. */
  revoked: string[];
  superuser: boolean;
  /** Those of all roles but superusers. */
  others: boolean;
  autovacuum: boolean;
  /** The predefined roles of this server that give those two rights. */
  grants: { others?: string; autovacuum?: string };
}

export type SignalAnswer = { server: string } & ({ rights: SignalRights } | { failure: string });

const SIGNAL_BACKEND = 'pg_signal_backend';
const SIGNAL_AUTOVACUUM = 'pg_signal_autovacuum_worker';

async function readSignalRights(session: Session): Promise<SignalRights> {
  const [self, predefined, revoked] = await select<
    [{ role: string; superuser: boolean }, { name: string; held: boolean }, { name: string }]
  >(
    session,
    'select quote_ident(rolname) as role, rolsuper as superuser from pg_roles where rolname = current_user',
    `select rolname as name, pg_has_role(oid, 'usage') as held from pg_roles
      where rolname in ('${SIGNAL_BACKEND}', '${SIGNAL_AUTOVACUUM}') and oid < 16384`,
    `select proname as name from pg_proc
      where proname in ('pg_cancel_backend', 'pg_terminate_backend') and oid < 16384
        and pronargs - pronargdefaults = 1 and not has_function_privilege(oid, 'execute') order by 1`,
  );
  const [others, autovacuum] = [
    SIGNAL_BACKEND,
    dialectOf(session).shieldsAutovacuum ? SIGNAL_AUTOVACUUM : SIGNAL_BACKEND,
  ].map((role) => predefined.find(({ name }) => name === role));
  const { role, superuser } = onlyRow(self);
  return {
    role,
    revoked: revoked.map(({ name }) => name),
    superuser,
    others: superuser || others?.held === true,
    autovacuum: superuser || autovacuum?.held === true,
    grants: { others: others?.name, autovacuum: autovacuum?.name },
  };
}

/** Never throws: the catalogs that say it may be locked. */
export async function askSignalRights(target: Target): Promise<SignalAnswer> {
  const watcher = watchNamedServer(target);
  try {
    const reading = await watcher.read(async (session) => ({ rights: await readSignalRights(session) }));
    const server = labelOf(watcher.endpoint);
    return 'error' in reading
      ? { server, failure: messageOf(reading.error) }
      : { server, rights: reading.rights };
  } finally {
    watcher.link.close();
  }
}
