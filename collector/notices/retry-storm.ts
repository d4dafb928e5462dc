import { distinct, groupBy, remember } from '../../agent/collections.js';
import type { Backend, Instance } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { ageOf, applicationOf } from '../graph/describe.js';
import { isClientSession, namedServerOf } from '../graph/node.js';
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

type Rise = Omit<Count, 'at'> & { millis: number };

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
  since: number;
  counts: Count[];
  catches: Catch[];
}

interface Storm {
  opening: string;
  catches: Catch[];
}

/** Follows each database's counts of commits and rollbacks, and catches statements while there may be a storm. */
export class RetryStorm implements RememberingCheck {
  /** The counts have not moved for long enough, or the looks have caught too little. */
  isInDoubt = false;
  private known = new Map<string, Map<string, Evidence>>();

  next({ graph }: NoticeContext): Notice[] {
    const before = this.known;
    this.known = new Map();
    this.isInDoubt = false;
    return graph.now.instances.flatMap((instance) => {
      const earlier = graph.earlier(instance);
      if (!earlier) return [];
      const last = before.get(instance.server) ?? new Map<string, Evidence>();
      const withErrors = new Set([
        ...instance.backends.filter(isAborted).flatMap(({ database }) => database ?? []),
        ...[...last].flatMap(([database, { catches }]) => (catches.some(hasFailed) ? database : [])),
      ]);
      return distinct([...Object.keys(instance.transactions ?? {}), ...withErrors]).flatMap((database) => {
        const known = last.get(database) ?? {
          since: earlier.clock,
          counts: countsIn(earlier, database),
          catches: [],
        };
        remember(this.known, instance.server, () => new Map<string, Evidence>()).set(database, known);
        return this.stormIn(graph, instance, database, known, withErrors.has(database)) ?? [];
      });
    });
  }

  private stormIn(
    graph: WaitGraph,
    instance: Instance,
    database: string,
    known: Evidence,
    hasErrors: boolean,
  ): Notice | undefined {
    const { clock } = instance;
    const [count] = countsIn(instance, database);
    if (count) known.counts = withCount(known.counts, count);
    const rise = riseOf(known.counts, clock);
    const isTooEarly =
      clock - known.since < 1.2 * COUNTING_MILLIS &&
      rise.rollbacks === 0 &&
      (count?.rollbacks ?? 0) >= STORM.perSecond;
    const isSuspected = isHigh(rise) || isTooEarly;
    const caught = isSuspected || hasErrors ? catchesIn(graph, instance, database) : [];
    known.catches = [...known.catches.filter(({ at }) => clock - at < WINDOW_MILLIS), ...caught].slice(
      -CATCHES_KEPT,
    );
    const { counts, catches } = known;

    const uncounted = rise.rollbacks > 0 ? [] : mostlyFailed(catches);
    const storm = countedStorm(database, rise, known) ?? uncountedStorm(database, uncounted, clock);
    if (storm) return noticeOf(graph, instance, storm);
    const since = counts[0]?.at ?? known.since;
    this.isInDoubt ||= (isSuspected ? caught : uncounted).length > 0 && clock - since < FIRM_MILLIS;
    return undefined;
  }
}

const isHigh = ({ commits, rollbacks, millis }: Rise): boolean =>
  rollbacks > 0 && rollbacks >= STORM.perCommit * commits && 1000 * rollbacks >= STORM.perSecond * millis;

function countedStorm(database: string, rise: Rise, { counts, catches }: Evidence): Storm | undefined {
  const { commits, rollbacks, millis } = rise;
  // To roll back is how some programs end a read.
  const failing = catches.some(({ state }) => state !== 'other') ? catches.filter(hasFailed) : catches;
  if (!isHigh(rise) || counts.length <= 2 || millis < LEAST_MILLIS || failing.length === 0) return undefined;
  const ratio = commits > 0 ? `${roughly(rollbacks / commits)} for each commit` : 'and none commits';
  const rate = roughly((1000 * rollbacks) / millis);
  return {
    opening: `About ${rate} transactions a second roll back in database ${database}, ${ratio}.`,
    catches: failing,
  };
}

function uncountedStorm(database: string, catches: Catch[], clock: number): Storm | undefined {
  const ages = distinct(catches.map(({ at }) => clock - at));
  return ages.length >= UNCOUNTED.looks &&
    Math.max(...ages) >= LEAST_MILLIS &&
    Math.min(...ages) <= LEAST_MILLIS
    ? { opening: `Transactions fail many times a second in database ${database}.`, catches }
    : undefined;
}

function countsIn({ clock, transactions = {} }: Instance, database: string): Count[] {
  const totals = Object.hasOwn(transactions, database) && transactions[database];
  return totals ? [{ at: clock, ...totals }] : [];
}

/** Nothing, once the counts have stood still for longer than they used to. */
function riseOf(counts: Count[], clock: number): Rise {
  const [first, last] = [counts[0], counts.at(-1)];
  const millis = first && last ? last.at - first.at : 0;
  return first && last && clock - last.at <= Math.max(3 * COUNTING_MILLIS, (2 * millis) / counts.length)
    ? { commits: last.commits - first.commits, rollbacks: last.rollbacks - first.rollbacks, millis }
    : { commits: 0, rollbacks: 0, millis };
}

const hasFailed = ({ state }: Catch): boolean => state === 'failed';
/** After an error under a savepoint, the transaction still has its start. */
const isAborted = ({ state, transactionStartedAt }: Backend): boolean =>
  state === 'idle in transaction (aborted)' && transactionStartedAt === null;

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
      state:
        isAborted(node.backend) && !statements.rollsBack(query) ? 'failed' : isInBlock ? 'inBlock' : 'other',
    };
  });
}

function noticeOf(graph: WaitGraph, instance: Instance, { opening, catches }: Storm): Notice {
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
