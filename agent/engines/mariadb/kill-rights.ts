import type { SignalRights } from '../../agent.js';
import { inQuotes } from './lock-object.js';
import { select, type Session } from './session.js';

/** From this version, SUPER no longer includes CONNECTION ADMIN. */
const NARROW_SUPER = 110001;

/** SHOW GRANTS has those of the active role and of PUBLIC too. */
export async function readKillRights(session: Session): Promise<SignalRights> {
  const [[self], grants] = await select<[{ account: string }, Record<string, string>]>(
    session,
    'SELECT CURRENT_USER() AS account',
    'SHOW GRANTS',
  );
  const privileges = grants
    .flatMap((row) => Object.values(row))
    .flatMap((grant) => /^GRANT ([A-Z_, ]+) ON \*\.\* TO /.exec(grant)?.[1]?.split(', ') ?? []);
  const enough = [
    'ALL PRIVILEGES',
    'CONNECTION ADMIN',
    session.engine.versionNumber < NARROW_SUPER && 'SUPER',
  ];
  const account = self!.account
    .split(/@(?=[^@]*$)/)
    .map(inQuotes)
    .join('@');
  const mayEndOthers = privileges.some((privilege) => enough.includes(privilege));
  return {
    heading: `Account ${account} may cancel and terminate:`,
    rights: [
      { whom: 'the sessions of its own user name' },
      {
        whom: "other users' sessions",
        fix: mayEndOthers ? undefined : `GRANT CONNECTION ADMIN ON *.* TO ${account}`,
      },
    ],
  };
}
