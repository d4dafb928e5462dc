/**
 * The locks of the server above InnoDB. The instrument of `performance_schema` lists those that are held and wanted, and
 * the plugin `metadata_lock_info` those that are held. Otherwise there is only each waiter's state and statement.
 */
import { distinct, groupBy } from '../../collections.js';
import type { Backend, Lock } from '../../observation/types.js';
import { readInnodbTables } from './innodb-tables.js';
import { isRestrictive, METADATA_MODES, MODE, waitsForGranted, yieldsToWaiting } from './lock-modes.js';
import {
  BACKUP_LOCK,
  metadataObject,
  nameIn,
  qualified,
  unlistedObject,
  userLock,
  type LockObject,
} from './lock-object.js';
import { Statement } from './requests.js';
import { rowsOrNone, type Session } from './session.js';
import type { ThreadRow } from './threads.js';

interface ListedRow {
  pid: number;
  kind: string;
  schemaName: string | null;
  name: string | null;
  mode: string;
  isGranted: number;
  tid?: number;
}

interface Listing {
  held: ListedRow[];
  pending: ListedRow[];
}

type Claim = LockObject & Pick<Lock, 'mode'>;

const PLUGIN = `SELECT THREAD_ID AS pid, LOCK_TYPE AS kind, TABLE_SCHEMA AS schemaName, TABLE_NAME AS name,
  SUBSTR(LOCK_MODE, 5) AS mode, 1 AS isGranted FROM information_schema.METADATA_LOCK_INFO`;
const INSTRUMENT = `SELECT PROCESSLIST_ID AS pid, THREAD_OS_ID AS tid, OBJECT_TYPE AS kind, OBJECT_SCHEMA AS schemaName, OBJECT_NAME AS name,
    LOCK_TYPE AS mode, LOCK_STATUS = 'GRANTED' AS isGranted
  FROM performance_schema.metadata_locks JOIN performance_schema.threads ON THREAD_ID = OWNER_THREAD_ID
  WHERE LOCK_STATUS IN ('GRANTED', 'PENDING')`;
/** To ask for a view without the right to it would count as a denied access. TABLES lists only those that we may use. */
const SOURCES = `SELECT EXISTS (SELECT 1 FROM information_schema.PLUGINS
      WHERE PLUGIN_NAME = 'METADATA_LOCK_INFO' AND PLUGIN_STATUS = 'ACTIVE') AS hasPlugin,
    @@performance_schema AND 3 = (SELECT COUNT(*) FROM information_schema.TABLES WHERE TABLE_SCHEMA = 'performance_schema'
      AND TABLE_NAME IN ('setup_instruments', 'metadata_locks', 'threads')) AS mayHaveInstrument`;
const HAS_INSTRUMENT =
  "SELECT 1 FROM performance_schema.setup_instruments WHERE NAME = 'wait/lock/metadata/sql/mdl' AND ENABLED = 'YES'";
/** While nobody waits, a change of these settings can wait for this long to be noticed. */
const SOURCES_LIFETIME_MILLIS = 30_000;

function objectOf({ kind, schemaName, name }: ListedRow): LockObject {
  const type = kind.toLowerCase().replace(/( level)?( metadata)? lock$/, '');
  if (type === 'backup') return BACKUP_LOCK;
  if (type === 'user') return userLock(name || (schemaName ?? undefined));
  return metadataObject(
    type.replace(/^(function|procedure|package body)$/, 'stored $1'),
    qualified(schemaName, name),
  );
}

/** What the statement may be waiting for, the likeliest first. */
function claimsOf(statement: Statement, event: string): Claim[] {
  if (event === 'backup') return [{ ...BACKUP_LOCK, mode: statement.backupMode }];
  if (event === 'user lock') return [{ ...userLock(statement.userLockName), mode: MODE.SNW }];
  if (event === 'table')
    return statement.tables.map(({ name, mode }) => ({ ...metadataObject(event, name), mode }));
  if (event === 'table level' || event === 'flush') {
    const keepsOut = (mode: string): boolean =>
      event === 'flush' ? statement.verb === 'flush' : mode !== MODE.SR && mode !== MODE.SRO;
    return statement.tables.map(({ name, mode }) => ({
      ...unlistedObject(event, name),
      mode: keepsOut(mode) ? MODE.SNRW : MODE.SR,
    }));
  }
  const { name, mode } = statement.named(event);
  return [{ ...metadataObject(event, name), mode }];
}

interface Waiter {
  backend: Backend;
  statement: Statement;
  claims: Claim[];
}

const tablesWantedAlone = (waiters: Waiter[]): string[] =>
  distinct(
    waiters
      .flatMap(({ claims }) => claims)
      .filter(({ type, mode }) => type === 'table' && isRestrictive(mode))
      .map(nameIn),
  ).filter(Boolean);

export class MetadataLocks {
  private sources = { hasPlugin: false, hasInstrument: false, readAt: -Infinity };
  /** When each wait began, by its statement's id. */
  private starts = new Map<string, number>();
  /** For each table that someone has waited to have to itself since the look before. */
  private isInInnodb = new Map<string, boolean>();
  private listedAhead: Listing | undefined;

  /** Whether the server lists who holds them. */
  get areListed(): boolean {
    return this.sources.hasPlugin || this.sources.hasInstrument;
  }

  /**
   * Comes before the threads are read. Whoever is then found in the wait of the look before was in it while the holders were
   * listed. In a later list, those who came after a wait had ended would be taken for its cause.
   */
  async listAhead(session: Session): Promise<void> {
    this.listedAhead = this.starts.size > 0 ? await this.list(session) : undefined;
  }

  /** Only those that bear on a wait. */
  async read(
    session: Session,
    threads: ThreadRow[],
    backends: Backend[],
    earlier: Map<number, Backend>,
    clock: number,
  ): Promise<Lock[]> {
    const texts = new Map(threads.map(({ id, info }) => [id, info ?? '']));
    const waiters = backends.flatMap((backend): Waiter[] => {
      const { waitEvent, pid, database } = backend;
      if (waitEvent?.type !== 'Lock' || waitEvent.name === 'InnoDB') return [];
      const statement = new Statement(texts.get(pid)!, database);
      return [{ backend, statement, claims: claimsOf(statement, waitEvent.name) }];
    });
    const listing = waiters.length > 0 && (this.listedAhead ?? (await this.list(session)));
    if (performance.now() - this.sources.readAt > SOURCES_LIFETIME_MILLIS) await this.findSources(session);
    this.dateWaits(waiters, await this.askInnodb(session, waiters), earlier, clock);
    if (!listing) return [];

    // In 11.8, `performance_schema` has no connection id for the threads of a replica.
    const ids = new Map<number | undefined, number>(threads.map(({ tid, id }) => [tid, id]));
    const pidOf = ({ pid, tid }: ListedRow): number => pid || (ids.get(tid) ?? 0);
    const lockOf = (pid: number, claim: Claim): Lock => ({
      ...claim,
      pid,
      granted: true,
      transaction: String(pid),
      waitStartedAt: null,
    });
    const held = [
      ...listing.held.map((row) => lockOf(pidOf(row), { ...objectOf(row), mode: row.mode })),
      ...(this.areListed ? [] : await userLockHolders(session, waiters)).map(({ pid, name }) =>
        lockOf(pid, { ...userLock(name), mode: MODE.SNW }),
      ),
    ].filter(({ pid }) => texts.has(pid!));
    const pending = new Map(listing.pending.map((row) => [pidOf(row), row]));
    const chooser = new Chooser(waiters, held);
    const wanted = waiters.map((waiter): Lock => {
      const { pid, statementId } = waiter.backend;
      const { claim, isCertain } = chooser.choose(waiter, pending.get(pid));
      return {
        ...lockOf(pid, claim),
        granted: false,
        waitStartedAt: this.starts.get(statementId!)!,
        ...(!isCertain && { isInferred: true }),
      };
    });
    const names = new Set(wanted.map(({ tag }) => tag.replace(/^(table level|flush)\//, 'table/')));
    const inDoubt = new Set(wanted.filter(({ isInferred }) => isInferred).map(({ type }) => type));
    return [
      ...held.filter(
        ({ tag, type, mode }) =>
          names.has(tag) || ((inDoubt.has(type) || type === 'backup') && isRestrictive(mode)),
      ),
      ...wanted,
    ];
  }

  /** Of the tables that someone waits to have to itself, those whose readers and writers InnoDB does not know of. */
  get tablesOutsideInnodb(): string[] {
    return [...this.isInInnodb].flatMap(([name, isIn]) => (isIn ? [] : name));
  }

  /** Reads InnoDB's list of tables only if a wait is new. Returns the sessions whose ALTER has made a copy. */
  private async askInnodb(session: Session, waiters: Waiter[]): Promise<number[]> {
    const tables = this.areListed ? [] : tablesWantedAlone(waiters);
    const fresh = tables.filter((name) => !this.isInInnodb.has(name));
    const mayHaveCopied = waiters.some(
      ({ statement, backend }) =>
        statement.upgrades && !backend.transactionId && !this.starts.has(backend.statementId!),
    );
    const found = fresh.length > 0 || mayHaveCopied ? await readInnodbTables(session, fresh) : undefined;
    this.isInInnodb = new Map(
      tables.map((name) => [name, this.isInInnodb.get(name) ?? !found?.outside.includes(name)]),
    );
    return found?.copiers ?? [];
  }

  private async list(session: Session): Promise<Listing> {
    await this.findSources(session);
    const { hasPlugin, hasInstrument } = this.sources;
    const instrumented = hasInstrument ? await rowsOrNone<ListedRow>(session, INSTRUMENT) : [];
    // The instrument keeps the mode that a lock was first taken in, so the plugin knows better.
    const rows = hasPlugin ? await rowsOrNone<ListedRow>(session, PLUGIN) : instrumented;
    return {
      held: rows.filter(({ isGranted }) => isGranted),
      pending: instrumented.filter(({ isGranted }) => !isGranted),
    };
  }

  private async findSources(session: Session): Promise<void> {
    const [found] = await rowsOrNone<{ hasPlugin: number; mayHaveInstrument: number }>(session, SOURCES);
    this.sources = {
      hasPlugin: Boolean(found?.hasPlugin),
      hasInstrument:
        Boolean(found?.mayHaveInstrument) && (await rowsOrNone(session, HAS_INSTRUMENT)).length > 0,
      readAt: performance.now(),
    };
  }

  /** A statement takes these locks as it starts. One that has done work first is dated by the look that found it waiting. */
  private dateWaits(
    waiters: Waiter[],
    copiers: number[],
    earlier: Map<number, Backend>,
    clock: number,
  ): void {
    const startOf = ({
      backend: { pid, statementId, transactionId, queryStartedAt },
      statement,
    }: Waiter): number => {
      const hasWorked =
        earlier.get(pid)?.statementId === statementId ||
        (statement.upgrades && (transactionId !== undefined || copiers.includes(pid)));
      return this.starts.get(statementId!) ?? (hasWorked ? clock : queryStartedAt!);
    };
    this.starts = new Map(waiters.map((waiter) => [waiter.backend.statementId!, startOf(waiter)]));
  }
}

async function userLockHolders(
  session: Session,
  waiters: Waiter[],
): Promise<{ pid: number; name: string }[]> {
  const names = distinct(
    waiters.flatMap(({ statement, claims }) =>
      claims[0]?.type === 'user lock' ? (statement.userLockName ?? []) : [],
    ),
  );
  if (names.length === 0) return [];
  const calls = names.map((name, index) => `IS_USED_LOCK(${session.client.escape(name)}) AS \`${index}\``);
  const [row] = await rowsOrNone<Record<number, number | null>>(session, `SELECT ${calls.join()}`);
  return names.flatMap((name, index) => (row?.[index] ? { pid: row[index], name } : []));
}

/** Picks, of all that a statement names, the one that it waits for. */
class Chooser {
  private readonly held: Map<string, Lock[]>;
  private readonly restrictive: Map<string, (Claim & { pid: number })[]>;
  private readonly everyday: Set<string>;

  constructor(waiters: Waiter[], held: Lock[]) {
    const claims = waiters.flatMap(({ backend: { pid }, claims }) =>
      claims.map((claim) => ({ ...claim, pid })),
    );
    this.held = groupBy(held, ({ tag }) => tag);
    this.restrictive = groupBy(
      claims.filter(({ mode }) => isRestrictive(mode)),
      ({ tag }) => tag,
    );
    this.everyday = new Set(claims.filter(({ mode }) => !isRestrictive(mode)).map(({ tag }) => tag));
  }

  choose(
    { backend: { pid }, statement, claims }: Waiter,
    pending: ListedRow | undefined,
  ): { claim: Claim; isCertain: boolean } {
    const [first] = claims as [Claim];
    if (pending && objectOf(pending).type === first.type) {
      const object = objectOf(pending);
      // The instrument has no name for some modes, and misnames the stages of a backup.
      const isNamed =
        METADATA_MODES.includes(pending.mode) && !(first.type === 'backup' && isRestrictive(first.mode));
      const mode = isNamed ? pending.mode : (claims.find(({ tag }) => tag === object.tag) ?? first).mode;
      return { claim: { ...object, mode }, isCertain: true };
    }
    const heldAt = ({ tag }: Claim): Lock[] => this.held.get(tag) ?? [];
    // With none of its own there, it still waits to begin.
    const refined = claims.map((claim) =>
      statement.upgrades &&
      claim.mode === MODE.X &&
      heldAt(claim).length > 0 &&
      !heldAt(claim).some((lock) => lock.pid === pid)
        ? { ...claim, mode: MODE.SU }
        : claim,
    );
    const isHeld = (claim: Claim): boolean =>
      heldAt(claim).some((lock) => lock.pid !== pid && waitsForGranted(claim.mode, lock.mode));
    const isQueued = (claim: Claim): boolean =>
      this.restrictive
        .get(claim.tag)
        ?.some((other) => other.pid !== pid && yieldsToWaiting(claim.mode, other.mode)) ?? false;
    const blocked = refined.filter((claim) => isHeld(claim) || isQueued(claim));
    const claim =
      blocked[0] ??
      refined.find(({ tag, mode }) => isRestrictive(mode) && this.everyday.has(tag)) ??
      refined[0]!;
    const isOnlyOne = distinct(blocked.map(({ tag }) => tag)).length === 1 && heldAt(claim).length > 0;
    return { claim, isCertain: isOnlyOne || claim.type === 'backup' };
  }
}
