import { setTimeout as sleep } from 'node:timers/promises';
import { rowsOrNone, select, type Session } from './session.js';
import { lockAwaitedIn } from './states.js';

export const STATEMENT_CHARACTERS = 4096;
/** One that waits for a metadata lock wakes this often, and then shows its earlier state for a moment. */
const WAKES_AFTER_MILLIS = 1000;
const MOMENT_MILLIS = 20;
/** Beside other readers of the list, a thread can be busy twice running. */
const MOST_READS = 4;

export interface ThreadRow {
  id: number;
  user: string;
  host: string;
  db: string | null;
  command: string;
  /** Since its statement began, or ended. */
  millis: number;
  state: string | null;
  info: string | null;
  statementId: string;
  /** The kernel's id of its thread. */
  tid: number;
  /** It is the connection through which some waitgraph watches. */
  isMonitor: number | null;
}

export interface Threads {
  server: { clock: number; self: number; slots: number; semiSyncMillis: number };
  threads: ThreadRow[];
}

/** PROCESSLIST has no application name, so a monitor is known by a user lock that nobody else asks for. */
const markOf = (id: string): string => `CONCAT('waitgraph/', ${id})`;

/** Some versions refuse GET_LOCK under Galera. */
export const markAsMonitor = (session: Session): Promise<unknown> =>
  rowsOrNone(session, `SELECT GET_LOCK(${markOf('CONNECTION_ID()')}, 0)`);

const SERVER_AND_THREADS = [
  `SELECT UNIX_TIMESTAMP(NOW(6)) * 1000 AS clock, CONNECTION_ID() AS self, @@max_connections AS slots,
    @@global.rpl_semi_sync_master_timeout AS semiSyncMillis`,
  `SELECT ID AS id, USER AS user, HOST AS host, DB AS db, COMMAND AS command, TIME_MS AS millis, STATE AS state,
    LEFT(INFO, ${STATEMENT_CHARACTERS}) AS info, CAST(QUERY_ID AS CHAR) AS statementId, TID AS tid,
    IS_USED_LOCK(${markOf('ID')}) = ID AS isMonitor FROM information_schema.PROCESSLIST`,
];

/** The server could not take that thread's mutex, and has left out its command, statement and database. */
const isBusy = ({ command }: ThreadRow): boolean => command === 'Busy';
const waits = ({ state }: ThreadRow): boolean => lockAwaitedIn(state) !== undefined;
const mayHaveWoken = (row: ThreadRow): boolean =>
  row.info !== null && row.millis >= WAKES_AFTER_MILLIS && !waits(row);

async function readOnce(session: Session): Promise<Threads> {
  const [[server], threads] = await select<[Threads['server'], ThreadRow]>(session, ...SERVER_AND_THREADS);
  return { server: server!, threads: threads.filter(({ id }) => id !== server!.self) };
}

function corrected(row: ThreadRow, again: ThreadRow | undefined): ThreadRow {
  if (again?.statementId !== row.statementId) return row;
  const { command, info, db } = isBusy(row) ? again : row;
  return { ...row, command, info, db, state: !waits(row) && waits(again) ? again.state : row.state };
}

/** One false row at the head of a queue would hide the whole queue, so a row in doubt is read again. */
export async function readThreads(session: Session): Promise<Threads> {
  const first = await readOnce(session);
  let { threads } = first;
  let isInDoubt = threads.some(isBusy) || (threads.some(waits) && threads.some(mayHaveWoken));
  for (let reads = 1; isInDoubt && reads < MOST_READS; reads++) {
    await sleep(MOMENT_MILLIS);
    const later = new Map((await readOnce(session)).threads.map((row) => [row.id, row]));
    threads = threads.map((row) => corrected(row, later.get(row.id)));
    isInDoubt = threads.some((row) => isBusy(row) && later.get(row.id)?.statementId === row.statementId);
  }
  return { ...first, threads };
}
