import { distinct, groupBy } from '../../agent/collections.js';
import type { Instance } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { ageOf, applicationOf } from '../graph/describe.js';
import { isClientSession, namedServerOf, type Process } from '../graph/node.js';
import { FIRM_MILLIS } from '../graph/queues.js';
import { WaitGraph } from '../graph/wait-graph.js';
import { ShapeCache } from '../text/statement-shape.js';
import type { Notice, NoticeContext, RememberingCheck } from './notice.js';

/** A healthy load fails now and then. In a storm most transactions do, and many each second. */
const STORM = { perSecond: 20, perCommit: 2 };
/** From PostgreSQL 15 a backend hands in no counts until it has read a table, so only the looks show such a storm. */
const UNCOUNTED = { share: 0.15, looks: 4 };
const WINDOW_MILLIS = 10_000;
/** A backend hands its counts in once a second, so a shorter time gives no rate. */
const COUNTING_MILLIS = 1000;
const LEAST_MILLIS = 2 * COUNTING_MILLIS;
/** A session in a storm has always just begun a statement. */
const BUSY_MILLIS = 200;
const CATCHES_KEPT = 500;
const STATEMENT_CHARACTERS = 100;

interface Count {
  at: number;
  commits: number;
  rollbacks: number;
}

/** A session that a look caught with a new statement. */
interface Catch {
  at: number;
  id: string;
  who: string;
  query: string;
  /** The younger the statement, the more of them it runs. */
  weight: number;
  /** `inBlock`: it ends its transactions itself, and may roll them back by choice. */
  state: 'failed' | 'inBlock' | 'other';
}

/** What is known of one database. */
interface Evidence {
  counts: Count[];
  catches: Catch[];
}

/** Follows each database's counts of commits and rollbacks, and catches statements while there may be a storm. */
export class RetryStorm implements RememberingCheck {
  /** The counts have not moved for long enough, or the looks have caught too little. */
  isInDoubt = false;
  private known = new Map<string, Evidence>();

  next({ graph }: NoticeContext): Notice[] {
    const before = this.known;
    this.known = new Map();
    this.isInDoubt = false;
    return graph.now.instances.flatMap((instance) => {
      const earlier = graph.earlier(instance);
      return Object.entries((earlier && instance.transactions) ?? {}).flatMap(([database, totals]) => {
        const key = `${instance.server} ${database}`;
        const known = before.get(key) ?? { counts: countsIn(earlier, database), catches: [] };
        this.known.set(key, known);
        return this.stormIn(graph, instance, database, known, { at: instance.clock, ...totals }) ?? [];
      });
    });
  }

  private stormIn(
    graph: WaitGraph,
    instance: Instance,
    database: string,
    known: Evidence,
    now: Count,
  ): Notice | undefined {
    const counts = (known.counts = withCount(known.counts, now));
    const [first = now, last = now] = [counts[0], counts.at(-1)];
    const [commits, rollbacks, millis] = [
      last.commits - first.commits,
      last.rollbacks - first.rollbacks,
      last.at - first.at,
    ];
    const isCounted =
      rollbacks > 0 && now.at - last.at <= Math.max(3 * COUNTING_MILLIS, (2 * millis) / counts.length);
    const isHigh =
      isCounted && rollbacks >= STORM.perCommit * commits && 1000 * rollbacks >= STORM.perSecond * millis;
    const isTooEarly =
      now.at - first.at < 1.2 * COUNTING_MILLIS && rollbacks === 0 && now.rollbacks >= STORM.perSecond;

    const earlier = known.catches.filter(({ at }) => now.at - at < WINDOW_MILLIS);
    const isWorthCatching =
      isHigh || isTooEarly || earlier.some(hasFailed) || graph.processesOf(instance).some(isAborted);
    const caught = isWorthCatching ? catchesIn(graph, instance, database) : [];
    const catches = (known.catches = [...earlier, ...caught].slice(-CATCHES_KEPT));
    const failed = catches.filter(hasFailed);
    const notice = (opening: string, some: Catch[]): Notice => noticeOf(graph, instance, opening, some);

    // To roll back is how some programs end a read.
    const failing = failed.length > 0 || catches.some(({ state }) => state === 'inBlock') ? failed : catches;
    if (isHigh && counts.length > 2 && millis >= LEAST_MILLIS && failing.length > 0) {
      const ratio = commits > 0 ? `${roughly(rollbacks / commits)} for each commit` : 'and none commits';
      return notice(
        `About ${roughly((1000 * rollbacks) / millis)} transactions a second roll back in database ${database}, ${ratio}.`,
        failing,
      );
    }
    const uncounted = isCounted ? [] : mostlyFailed(catches);
    const looks = distinct(uncounted.map(({ at }) => at));
    const hasGoneOn =
      now.at - (looks[0] ?? now.at) >= LEAST_MILLIS && now.at - (looks.at(-1) ?? 0) <= LEAST_MILLIS;
    if (hasGoneOn && looks.length >= UNCOUNTED.looks)
      return notice(
        `Transactions fail many times a second in database ${database}, though the server has not counted them yet.`,
        uncounted,
      );
    this.isInDoubt ||=
      (isHigh || isTooEarly ? caught : uncounted).length > 0 && now.at - first.at < FIRM_MILLIS;
    return undefined;
  }
}

function countsIn(instance: Instance | undefined, database: string): Count[] {
  const totals = new Map(Object.entries(instance?.transactions ?? {})).get(database);
  return instance && totals ? [{ at: instance.clock, ...totals }] : [];
}

const hasFailed = ({ state }: Catch): boolean => state === 'failed';
/** After an error under a savepoint, the transaction still has its start. */
const isAborted = ({ backend }: Process): boolean =>
  backend.state === 'idle in transaction (aborted)' && backend.transactionStartedAt === null;

/** The failures of the applications that are often caught just after one. */
const mostlyFailed = (catches: Catch[]): Catch[] =>
  [...groupBy(catches, ({ who }) => who).values()].flatMap((own) => {
    const failed = own.filter(hasFailed);
    return failed.length >= UNCOUNTED.share * own.length ? failed : [];
  });

/** Each rise in the rollbacks that is in the window, after the count that they rose from. */
function withCount(counts: Count[], now: Count): Count[] {
  const [previous, last] = [counts.at(-2), counts.at(-1)];
  if (!last || now.rollbacks < last.rollbacks) return [now];
  // Older servers are asked for their counts only once in a window.
  if (now.rollbacks === last.rollbacks)
    return now.at - last.at > (previous ? 1.5 : 1.2) * WINDOW_MILLIS ? [now] : counts;
  return [...counts, now].filter(
    ({ at }, index, all) => now.at - at <= WINDOW_MILLIS || index >= all.length - 3,
  );
}

function catchesIn(graph: WaitGraph, instance: Instance, database: string): Catch[] {
  const { statements } = rulesOf(instance);
  return graph.processesOf(instance).flatMap((node) => {
    const { query, queryStartedAt, state } = node.backend;
    const age = ageOf(node, queryStartedAt) ?? Infinity;
    if (node.backend.database !== database || !isClientSession(node) || !query || age > BUSY_MILLIS)
      return [];
    const isInBlock = statements.rollsBack(query) || state?.startsWith('idle in transaction');
    return {
      at: instance.clock,
      id: node.id,
      who: applicationOf(node) || `user ${node.backend.user}`,
      query,
      weight: 1 / (age + 5),
      state: isAborted(node) && !statements.rollsBack(query) ? 'failed' : isInBlock ? 'inBlock' : 'other',
    };
  });
}

function noticeOf(graph: WaitGraph, instance: Instance, opening: string, catches: Catch[]): Notice {
  const weightOf = (some: Catch[]): number => some.reduce((sum, { weight }) => sum + weight, 0);
  const shapes = new ShapeCache();
  const groups = [...groupBy(catches, ({ who, query }) => `${who} ${shapes.of(query)}`).values()];
  const most = groups.reduce((a, b) => (weightOf(b) > weightOf(a) ? b : a));
  const [{ who, query, state }] = most;
  const shape = shapes.of(query);
  const statement = shape.length > STATEMENT_CHARACTERS ? `${shape.slice(0, STATEMENT_CHARACTERS)}…` : shape;
  return {
    kind: 'retry-storm',
    nodes: distinct(most.map(({ id }) => id)).flatMap((id) => graph.node(id) ?? []),
    server: namedServerOf(instance),
    summary: `${opening} The looks most often catch ${who} ${state === 'failed' ? 'failing in' : 'running'}: ${statement}`,
    advice:
      "A client may be trying again and again what cannot succeed. The server's log has the error. Mend its cause, and have the client pause between tries and give up after a few.",
  };
}

const roughly = (amount: number): string => amount.toLocaleString('en', { maximumSignificantDigits: 2 });
