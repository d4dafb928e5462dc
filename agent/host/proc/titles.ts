import { bareBackend, type Backend } from '../../observation/types.js';
import { groupsOf } from '../../patterns.js';
import { ageMillis, readTitle, type ProcessStat } from './process.js';

interface Title {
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
  const groups = groupsOf(3, TITLE, text);
  if (!groups || / wal ?sender /.test(text)) return null;
  const [user, database, client, session, command, slice, activity = '', waiting] = groups;
  const number = (digits: string | undefined): number | null => (digits ? Number(digits) : null);
  return {
    user,
    database,
    client,
    session: number(session),
    command: number(command),
    slice: number(slice),
    activity,
    waitsForLock: waiting !== undefined,
  };
}

const clientAsInSql = (client: string): string =>
  client === '[local]' ? 'local socket' : client.replace(/\((\d+)\)$/, ':$1');

// postgres: [cluster_name: ][port, ]type[ process][ doing]. Before PostgreSQL 11, some types have other names.
const BACKGROUND_TITLE =
  /^postgres: (?:.*?: )??(?: *\d+, )?(startup|checkpointer|archiver|(?:background )?writer|wal ?(?:sender|receiver|writer|summarizer)|autovacuum (?:launcher|worker)|logical replication (?:launcher|(?:\w+ )*?worker)|parallel worker|io worker|logger|stats collector)\b(?: process)? *(.*)$/s;

/** The processes that are no sessions, each with what its title says that it does. */
export function backgroundFromTitles(
  children: ProcessStat[],
  now: number,
): { backend: Backend; doing: string }[] {
  return children.flatMap((stat) => {
    const text = readTitle(stat);
    if (parseTitle(text)) return [];
    const [, name = 'background worker', doing = ''] = BACKGROUND_TITLE.exec(text) ?? [];
    const type = name.replace('wal ', 'wal').replace(/^writer/, 'background writer');
    const [, user, database, client] =
      (type === 'walsender' && /^(\S+) (?:(\S+) )?(\[local\]|\S+\(\d+\))/.exec(doing)) || [];
    const backend = { ...bareBackend(stat.pid), type, startedAt: now - ageMillis(stat) };
    if (client) Object.assign(backend, { user, database: database ?? null, client: clientAsInSql(client) });
    return { backend, doing: client ? '' : doing };
  });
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
      client: clientAsInSql(title.client),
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
