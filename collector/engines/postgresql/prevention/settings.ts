/** The settings that bound a wait, allowing for what a server has, and has set already. */
import type { Setting } from '../../../../agent/observation/types.js';
import type { FindingGraph } from '../../../graph/findings.js';
import { ownerOf, type Node } from '../../../graph/node.js';
import { isLockWaiter } from '../../../graph/queues.js';
import type { Measure } from '../../../text/measures.js';
import { quoteIdentifier } from '../sql/identifiers.js';

/** A session's gap between two tries, and more than a healthy transaction keeps a lock. */
export const LOCK_TIMEOUT = { lock_timeout: 2000 };
/** A peer that is silent for this long is gone. Keep-alives make sure that there is something to answer. */
const KEEP_ALIVES = { tcp_keepalives_idle: 5000, tcp_keepalives_interval: 2000, tcp_user_timeout: 15_000 };
/** The longest of these that would have ended the incident well before now. */
const IDLE_LIMITS_MILLIS = [60_000, 30_000, 10_000];
const SHORTEST_IDLE_LIMIT_MILLIS = 5000;

/** The `versionNumber` that brought each, for a server whose settings were not read. */
const SINCE: Record<string, number> = {
  idle_in_transaction_session_timeout: 90600,
  tcp_user_timeout: 120000,
  client_connection_check_interval: 140000,
};

/** As SET takes it. */
export const settingText = (millis: number): string =>
  millis % 60_000 === 0 ? `${millis / 60_000}min` : millis % 1000 === 0 ? `${millis / 1000}s` : `${millis}ms`;

/** What a new session like this one would get. Undefined if the server has no such setting. */
export function settingFor({ instance, backend }: Node, name: string): Setting | undefined {
  const { settings, engine } = instance;
  if (!settings)
    return (engine?.versionNumber ?? Infinity) >= (SINCE[name] ?? 0)
      ? { name, value: 0, role: null, database: null }
      : undefined;
  const rank = ({ role, database }: Setting): number => 2 * Number(role !== null) + Number(database !== null);
  return settings
    .filter(
      (each) =>
        each.name === name &&
        [null, backend?.user].includes(each.role) &&
        [null, backend?.database].includes(each.database),
    )
    .sort((a, b) => rank(b) - rank(a))[0];
}

const scopeOf = ({ role, database }: Setting): string =>
  [role && `role ${role}`, database && `database ${database}`].filter(Boolean).join(' in ') || 'the server';

export const assignmentsOf = (values: Record<string, number>): string[] =>
  Object.entries(values).map(([name, millis]) => `SET ${name} = '${settingText(millis)}'`);

interface Limit {
  /** Why, as the start of a sentence. */
  purpose: string;
  /** The first is the one that counts. */
  values: Record<string, number>;
  /** For how long the session has been in the state that the first setting ends. */
  lastedMillis?: number;
  /** Its role serves other work too, which the limit would hurt. */
  inSession?: boolean;
}

/** Empty if the server lacks the setting. */
export function limitFor(session: Node, { purpose, values, lastedMillis = 0, inSession }: Limit): Measure[] {
  const settings = Object.keys(values).flatMap((name) => settingFor(session, name) ?? []);
  const [setting] = settings;
  if (!setting || setting.name !== Object.keys(values)[0]) return [];
  if (setting.value > 0) {
    const already = `${setting.name} is already ${settingText(setting.value)} for ${scopeOf(setting)}`;
    if (lastedMillis > setting.value + 1000)
      return [
        {
          text: `${already}, but ${session.label} has outlasted it. Have its program keep that value, and connect again`,
        },
      ];
    return setting.value > (values[setting.name] ?? 0)
      ? [{ text: `${already}. Lower it if that is too long for the others to wait` }]
      : [];
  }
  const assignments = assignmentsOf(
    Object.fromEntries(
      Object.entries(values).filter(([name]) => settings.some((each) => each.name === name)),
    ),
  );
  const role = session.backend?.user;
  if (inSession || !role) return [{ text: `${purpose}. In its session, first run`, sql: assignments }];
  const where = setting.role && setting.database ? ` IN DATABASE ${quoteIdentifier(setting.database)}` : '';
  return [
    {
      text: purpose,
      sql: assignments.map((assignment) => `ALTER ROLE ${quoteIdentifier(role)}${where} ${assignment}`),
    },
  ];
}

export const idleLimitFor = (session: Node, idleMillis: number): Measure[] =>
  limitFor(session, {
    purpose: `Have the server end the sessions of ${whoRuns(session)} that idle in a transaction`,
    values: {
      idle_in_transaction_session_timeout:
        IDLE_LIMITS_MILLIS.find((limit) => 2 * limit <= idleMillis) ?? SHORTEST_IDLE_LIMIT_MILLIS,
    },
    lastedMillis: idleMillis,
  });

export const keepAlivesFor = (session: Node): Measure[] =>
  limitFor(session, {
    purpose: `Have the server notice a client of ${whoRuns(session)} that has vanished, with keep-alives`,
    values: KEEP_ALIVES,
  });

const whoRuns = ({ backend, label }: Node): string => (backend?.user ? `role ${backend.user}` : label);

/** For a cycle that no detector follows. */
export function boundOnCycle({ cycle }: FindingGraph): Measure[] {
  const waiter = cycle.find(isLockWaiter);
  if (!waiter) return [];
  return limitFor(ownerOf(waiter), {
    purpose: `Nothing detects such a cycle, so bound the lock waits of ${whoRuns(ownerOf(waiter))}`,
    values: LOCK_TIMEOUT,
    lastedMillis: waiter.wait.timing === 'up to' ? 0 : (waiter.wait.waitedMillis ?? 0),
  });
}
