/** Reads InnoDB's accounts of the deadlocks that it has ended, from an error log or from SHOW ENGINE INNODB STATUS. */
import { fstatSync } from 'node:fs';
import { InputError } from '../../errors.js';
import { bareBackend, bareInstance, type Backend, type Lock, type Look } from '../../observation/types.js';
import { linesOf, type TraceFile } from '../trace-file.js';
import { innodbObject, tableNamedIn, unquoted } from './lock-object.js';
import { UNKNOWN_VERSION } from './session.js';
import { withStandardQuoting } from './statement-text.js';
import { STATEMENT_CHARACTERS } from './threads.js';

const MOST_DEADLOCKS = 20_000;
const MOST_MEMBERS = 1000;

const TIME = String.raw`(\d{4}-\d\d-\d\d) +(\d\d?:\d\d:\d\d)`;
const LOG_PREFIX = new RegExp(String.raw`^${TIME} \d+ \[(?:Note|Warning|ERROR)\](?: InnoDB:)? *`);
const STATUS_TIME = new RegExp(String.raw`^${TIME} (?:0x)?[\da-f]+$`);
const LANDMARK =
  /^(?:InnoDB\t\t\S+)?[\d :-]{18,20}\w+ INNODB MONITOR OUTPUT|^LATEST DETECTED DEADLOCK$|^\*\*\* \(1\) TRANSACTION:$/;
/** PostgreSQL's log may quote MariaDB's, or share a file with it. */
const POSTGRES_LABEL = /\b(?:LOG|DETAIL|STATEMENT): {2}|"error_severity"|,(?:LOG|ERROR),\w{5},/;
const LOCK =
  /^(?:RECORD LOCKS space id (\d+) page no (\d+) .*?index (.+?) of|TABLE LOCK) +table (.+) trx id \d+ lock.mode (\S+)(.*)/;

interface Member {
  number: number;
  backend?: Backend;
  /** Its line `TRANSACTION 500, ACTIVE 0 sec inserting`. */
  heading?: string;
  lines: string[];
  characters: number;
  /** Set once the statement has ended. */
  awaitsLock?: true;
  lock?: Lock;
}

/** Takes the lines one at a time. */
class Deadlocks {
  readonly found = new Map<string, Look>();
  broken = 0;
  dropped = 0;
  isOlderForm = false;
  private members: Member[] = [];
  private time: number | undefined;

  constructor(private readonly fileTime: number) {}

  read(whole: string): void {
    const stamp = LOG_PREFIX.exec(whole) ?? STATUS_TIME.exec(whole);
    const line = stamp ? whole.slice(stamp[0].length) : whole;
    const member = this.members.at(-1);
    if (stamp && !member) this.time = Date.parse(`${stamp[1]}T${stamp[2]!.padStart(8, '0')}`) || this.time;
    const [, number] = /^\*\*\* \((\d+)\) TRANSACTION:$/.exec(line) ?? [];
    const [, victim] = /^\*\*\* WE ROLL BACK TRANSACTION \((\d+)\)/.exec(line) ?? [];
    if (number === '1' || line.startsWith('Transactions deadlock detected')) this.giveUp();
    if (number) {
      if (this.members.length < MOST_MEMBERS)
        this.members.push({ number: Number(number), lines: [], characters: 0 });
    } else if (victim) this.finish(Number(victim));
    else if (member && (!stamp || line.startsWith('***'))) this.describe(member, line);
    // It may be a line of a literal, and without it the rest of the statement could not be masked.
    else if (member?.backend) member.characters = Infinity;
  }

  giveUp(): void {
    if (this.members.length > 0) this.broken++;
    this.members = [];
  }

  private describe(member: Member, line: string): void {
    this.isOlderForm ||= line.startsWith('MySQL thread id');
    if (!member.backend) {
      if (line.startsWith('TRANSACTION ')) member.heading = line;
      const [, pid] = /^MariaDB thread id (\d{1,15}),/.exec(line) ?? [];
      if (pid)
        member.backend = {
          ...bareBackend(Number(pid)),
          type: 'client backend',
          state: 'active',
          waitEvent: { type: 'Lock', name: 'InnoDB' },
        };
    } else if (line.startsWith('*** WAITING FOR THIS LOCK')) member.awaitsLock = true;
    else if (member.awaitsLock) member.lock ??= lockIn(line, member);
    else if (member.characters < STATEMENT_CHARACTERS) {
      member.lines.push(line);
      member.characters += line.length;
    }
  }

  private finish(victim: number): void {
    const { members } = this;
    const pids = new Set(members.map(({ backend }) => backend?.pid));
    if (
      members.length < 2 ||
      pids.size < members.length ||
      members.some(({ lock, number }, index) => !lock || number !== index + 1)
    )
      return this.giveUp();
    this.members = [];
    const look = lookOf(members, victim, this.time ?? this.fileTime);
    // The status repeats its latest deadlock, and the log may have both.
    this.found.set(JSON.stringify(look), look);
    if (this.found.size <= MOST_DEADLOCKS) return;
    this.found.delete(this.found.keys().next().value!);
    this.dropped++;
  }
}

function lockIn(line: string, { backend, heading = '' }: Member): Lock | undefined {
  const [, space, page, index, table, mode = '', rest = ''] = LOCK.exec(line.slice(0, 1000)) ?? [];
  if (!table) return undefined;
  const kind = !index
    ? 'InnoDB table'
    : rest.includes('insert intention')
      ? 'gap'
      : heading.includes(' sec inserting')
        ? 'unique key'
        : 'row';
  const { pid } = backend!;
  return {
    ...innodbObject(kind, `${space}:${page}:${pid}`, tableNamedIn(table), index ? unquoted(index) : null),
    ...{ mode, granted: false, pid, transaction: /\d+/.exec(heading)?.[0] ?? '0', waitStartedAt: null },
  };
}

/** Each member waits for the next. */
function lookOf(members: Member[], victim: number, clock: number): Look {
  const instance = {
    ...bareInstance('MariaDB', 'MariaDB'),
    source: 'trace' as const,
    clock,
    engine: UNKNOWN_VERSION,
    backends: members.map(({ backend, lines }) => ({
      ...backend!,
      // A slice would keep its whole chunk of the file alive.
      query: structuredClone(withStandardQuoting(lines.join('\n').slice(0, STATEMENT_CHARACTERS))) || null,
    })),
    locks: members.map(({ lock }) => structuredClone(lock!)),
    trace: {
      number: null,
      isOver: true,
      members: members.map(({ backend, number }) => ({
        key: String(number),
        pid: backend!.pid,
        blockers: [String((number % members.length) + 1)],
        ...(number === victim && { isVictim: true as const }),
      })),
    },
  };
  return { takenAt: clock, instances: [instance] };
}

/** The client writes the whole status on one line when its output is no terminal. */
const unescaped = (line: string): string[] =>
  line.includes('INNODB MONITOR OUTPUT\\n')
    ? line.replace(/\\([nt\\])/g, (_, letter: string) => ({ n: '\n', t: '\t' })[letter] ?? letter).split('\n')
    : [line];

const tidied = (line: string): string => line.replaceAll('\u00a0', ' ').trim();

function whyEmpty({ broken, isOlderForm }: Deadlocks): string {
  if (isOlderForm)
    return 'its deadlocks have the form of MySQL, or of MariaDB before 10.6, which waitgraph does not read';
  return broken > 0
    ? 'its deadlock is cut short; give all of it, to the line WE ROLL BACK TRANSACTION'
    : 'it tells of no deadlock. MariaDB logs them only with innodb_print_all_deadlocks = ON, and SHOW ENGINE INNODB STATUS has the latest';
}

/** Undefined unless the file's start says that it is MariaDB's. */
export function readDeadlockLog(path: string, fd: number): TraceFile | undefined {
  const [start = []] = linesOf(fd);
  const isOwn = (line: string): boolean => LOG_PREFIX.test(line) || LANDMARK.test(line);
  if (!start.map(tidied).some(isOwn) || start.some((line) => POSTGRES_LABEL.test(line))) return undefined;
  const deadlocks = new Deadlocks(Math.floor(fstatSync(fd).mtimeMs));
  for (const lines of linesOf(fd))
    for (const line of lines.flatMap(unescaped).map(tidied)) if (line) deadlocks.read(line);
  deadlocks.giveUp();
  const { found, broken, dropped } = deadlocks;
  if (found.size === 0) throw new InputError(whyEmpty(deadlocks));
  return {
    format: 'MariaDB log',
    looks: [...found.values()].sort((a, b) => a.takenAt - b.takenAt),
    warnings: [
      ...(broken > 0
        ? [`${path} has deadlocks that are cut short or damaged, which leaves out ${broken}`]
        : []),
      ...(dropped > 0
        ? [`${path} has too many deadlocks to keep, which leaves out the first ${dropped}`]
        : []),
    ],
  };
}
