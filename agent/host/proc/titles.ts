import { bareBackend, type Backend } from '../../observation/types.js';
import { ageMillis, readTitle, type ProcessStat } from './process.js';

export interface Title {
  user: string;
  database: string;
  client: string;
  session: number | null;
  command: number | null;
  slice: number | null;
  /** A command tag, `idle`, `idle in transaction` or `startup`; empty if titles are not updated. */
  activity: string;
  waitsForLock: boolean;
}

// postgres: [cluster_name: ][port, ]user database client [conN ][segN ][cmdN ][sliceN ]activity[ waiting]
const TITLE =
  /^postgres: .*?(\S+) (\S+) (\[local\]|\S+\(\d+\))(?: con(\d+))?(?: seg-?\d+)?(?: cmd(\d+))?(?: slice(\d+))? ?(.*?)( ?waiting)?$/s;

/** Null for the titles of background processes. */
export function parseTitle(text: string): Title | null {
  const match = TITLE.exec(text);
  if (!match || / walsender /.test(text)) return null;
  const [, user, database, client, session, command, slice, activity, waiting] = match;
  const number = (digits: string | undefined): number | null => (digits ? Number(digits) : null);
  return {
    user: user!,
    database: database!,
    client: client!,
    session: number(session),
    command: number(command),
    slice: number(slice),
    activity: activity!,
    waitsForLock: waiting !== undefined,
  };
}

/** What can be said of a server's sessions with no connection to it. */
export function backendsFromTitles(children: ProcessStat[], now: number): Backend[] {
  return children.flatMap((stat) => {
    const title = parseTitle(readTitle(stat));
    if (!title) return [];
    const idle = title.activity.startsWith('idle');
    return {
      ...bareBackend(stat.pid),
      type: 'client backend',
      user: title.user,
      database: title.database,
      client: title.client,
      state: idle ? title.activity : title.activity ? 'active' : null,
      query: idle ? null : title.activity || null,
      waitEvent: title.waitsForLock ? { type: 'Lock', name: 'lock' } : null,
      startedAt: now - ageMillis(stat),
      session: title.session,
    };
  });
}

/** True if a new connection to `database` would join others that wait for a catalog lock. */
export function startupsAreQueued(children: ProcessStat[], database: string): boolean {
  return children.some((stat) => {
    const title = parseTitle(readTitle(stat));
    // Authentication reads only the catalogs that all databases share.
    const step = title?.waitsForLock ? title.activity : '';
    return step === 'authentication' || (step === 'startup' && title?.database === database);
  });
}
