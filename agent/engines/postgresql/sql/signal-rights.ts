import type { SignalRights } from '../../../agent.js';
import { dialectOf, onlyRow, select, type Session } from './session.js';

const SIGNAL_BACKEND = 'pg_signal_backend';
const SIGNAL_AUTOVACUUM = 'pg_signal_autovacuum_worker';

export async function readSignalRights(session: Session): Promise<SignalRights> {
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
  const execute = `GRANT EXECUTE ON FUNCTION ${revoked.map(({ name }) => name).join(' and ')}`;
  if (revoked.length > 1)
    return { heading: `Role ${role} may cancel and terminate nothing; it needs ${execute}.`, rights: [] };
  const verbs = revoked[0]
    ? `${revoked[0].name.includes('cancel') ? 'terminate' : 'cancel'} (for both it needs ${execute})`
    : 'cancel and terminate';
  const fixThrough = (grant?: { name: string; held: boolean }): string | undefined =>
    superuser || grant?.held
      ? undefined
      : grant
        ? `GRANT ${grant.name} TO ${role}`
        : 'connect as a superuser';
  return {
    heading: `Role ${role} may ${verbs}:`,
    rights: [
      {
        whom: others ? 'its own sessions, and those of ordinary roles that it inherits' : 'its own sessions',
      },
      { whom: "other ordinary roles' sessions", fix: fixThrough(others) },
      { whom: "superusers' sessions", fix: fixThrough() },
      { whom: 'autovacuum workers', fix: fixThrough(autovacuum) },
    ],
  };
}
