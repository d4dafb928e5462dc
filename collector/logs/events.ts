/** What the server's messages about locks say. Nothing else of a message is kept, since any may hold a literal. */
import { maskConnectionPasswords } from '../../agent/errors.js';
import type { LogRecord } from './record.js';

export type Failure =
  'lock timeout' | 'statement timeout' | 'cancelled' | 'terminated' | 'deadlock' | 'conflict' | 'error';

export interface Want {
  pid: number;
  mode: string;
  /** In the server's words: `relation 16385 of database 16384`. */
  lock: string;
}

export interface CycleMember extends Want {
  statement: string | null;
}

export type Happening =
  | (Want & { kind: 'waiting' | 'acquired'; waitedMillis: number; holders: number[]; queue: number[] })
  | { kind: 'failed'; failure: Failure; pids: number[]; cycle: CycleMember[] }
  | { kind: 'restart' };

export type LogEvent = Happening & {
  time: number;
  /** How much later than `time` it may have been. */
  slackMillis: number;
  segment: string;
  application: string | null;
  statement: string | null;
  /** The table whose row it waits for. */
  table: string | null;
};

/** The startup process is a waiter too, and its messages name no pid. */
export const RECOVERY = { pid: -1, lock: 'recovery' };

/** A first test, which spares most records the parsing. The codes find lock errors in other languages. */
export const MAY_MATTER = /waiting|acquired|deadlock|ERROR|FATAL|database system is|40P01|55P03/;

const WAIT =
  /^process (\d+) (still waiting for|acquired|detected deadlock while waiting for|avoided deadlock for) (\w+) on (.{1,200}?)(?: by rearranging queue order)? after ([\d.]+) ms/;
const HOLDERS =
  /^Process(?:es)? holding the lock: ([\d, ]*)\. Wait queue: ([\d, ]*)|^Conflicting process(?:es)?: ([\d, ]*)/;
const RECOVERY_WAIT = /^recovery (still|finished) waiting after ([\d.]+) ms: recovery conflict on ([a-z ]+)/;
const EDGE = /^Process (\d+) waits for (\w+) on (.{1,200}?); blocked by process \d+\.\s*/;
const FAILURES: [RegExp, Failure][] = [
  [/^deadlock detected|^canceling .*cancelled by global deadlock detector/, 'deadlock'],
  [/^canceling statement due to lock timeout/, 'lock timeout'],
  [/^canceling statement due to statement timeout/, 'statement timeout'],
  [/^(canceling statement|terminating connection) due to conflict with recovery/, 'conflict'],
  [/^canceling /, 'cancelled'],
  [/^terminating |^connection to client lost/, 'terminated'],
];
/** The queue matters only for who is at its head. */
const MOST_PIDS = 64;
const STATEMENT_CHARACTERS = 1 << 14;

/** A part of a string keeps the whole in memory, which here is a chunk of the file. */
const copyOf = (text: string): string => Buffer.from(text).toString();
const statementOf = (text: string): string | null =>
  copyOf(text.slice(0, STATEMENT_CHARACTERS)).trim() || null;
const pidsIn = (list = ''): number[] => (list ? list.split(',', MOST_PIDS).map(Number) : []);

function cycleIn(detail: string): CycleMember[] {
  const cycle: CycleMember[] = [];
  let rest = detail;
  for (let edge = EDGE.exec(rest); edge; edge = EDGE.exec(rest)) {
    cycle.push({ pid: Number(edge[1]), mode: copyOf(edge[2]!), lock: copyOf(edge[3]!), statement: null });
    rest = rest.slice(edge[0].length);
  }
  for (const [index, member] of cycle.entries()) {
    const label = `Process ${member.pid}: `;
    const next = cycle[index + 1];
    const parts = next ? rest.split(new RegExp(`\\n *(?=Process ${next.pid}: )`)) : [rest];
    // If a statement has the next label in it, the text after that may be a literal.
    if (!rest.startsWith(label) || parts.length > 2) break;
    member.statement = statementOf(parts[0]!.slice(label.length).replace(/^<.*>$/, ''));
    rest = parts[1] ?? '';
  }
  return cycle;
}

function happeningIn({ severity, message, detail, pids }: LogRecord): Happening | undefined {
  if (severity === 'ERROR' || severity === 'FATAL') {
    const failure = FAILURES.find(([pattern]) => pattern.test(message))?.[1] ?? 'error';
    return { kind: 'failed', failure, pids, cycle: failure === 'deadlock' ? cycleIn(detail) : [] };
  }
  if (severity !== 'LOG') return undefined;
  const [wait, recovery] = [WAIT.exec(message), RECOVERY_WAIT.exec(message)];
  if (!wait && !recovery)
    return /^database system is (ready|shut down)/.test(message) ? { kind: 'restart' } : undefined;
  const [, holders, queue, conflicting] = HOLDERS.exec(detail) ?? [];
  return {
    ...(wait
      ? { pid: Number(wait[1]), mode: copyOf(wait[3]!), lock: copyOf(wait[4]!) }
      : { ...RECOVERY, mode: copyOf(recovery![3]!) }),
    kind: wait?.[2] === 'acquired' || recovery?.[1] === 'finished' ? 'acquired' : 'waiting',
    waitedMillis: Math.round(Number(wait?.[5] ?? recovery![2])) || 0,
    holders: pidsIn(holders ?? conflicting),
    queue: pidsIn(queue),
  };
}

export function eventOf(record: LogRecord, time: number): LogEvent | undefined {
  const happening = happeningIn(record);
  if (!happening) return undefined;
  const { application, context, segment, statement } = record;
  const table = /^while [a-z ]+ \(\d+,\d+\) (?:of tuple )?in relation "(.{1,128})"/.exec(context)?.[1];
  return Object.assign(happening, {
    time,
    slackMillis: record.time.includes('.') ? 0 : 1000,
    segment: copyOf(segment),
    application: application === '[unknown]' ? null : copyOf(maskConnectionPasswords(application)) || null,
    statement: statementOf(statement),
    table: table ? copyOf(table) : null,
  });
}

/** Whether it shows that the server logs about locks in words that we read. */
export const isAboutLocks = (event: LogEvent): boolean =>
  event.kind === 'failed' ? /deadlock|lock timeout|conflict/.test(event.failure) : event.kind !== 'restart';
