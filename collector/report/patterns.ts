/** Says of like deadlocks what each side does, and in which order. */
import { distinct } from '../../agent/collections.js';
import { shown } from '../activity/waiter-tally.js';
import { lockOrderOf } from '../engines/postgresql/prevention/lock-order.js';
import { unquoted } from '../engines/postgresql/sql/identifiers.js';
import { statementsIn } from '../engines/postgresql/sql/parser.js';
import { isQuery, lockingSelectsIn, relationsIn, writesIn } from '../engines/postgresql/sql/trees.js';
import { measuresAsText } from '../text/measures.js';
import type { ShowQuery } from '../text/redact.js';
import type { Alike } from './like-deadlocks.js';
import { sideOf } from './past-prevention.js';
import type { PastSide, Pattern, PatternSide } from './report.js';

/** For each transaction, the tables whose rows it wrote or locked, in order. */
export type WalWrites = Map<number, string[]>;

/** The member before a side waits for its transaction, and so gives its id. */
const xidOf = (sides: PastSide[], index: number): number =>
  Number(/^transaction (\d+)$/.exec(sides.at(index - 1)!.object)?.[1]);

/** The transactions of each deadlock of which only the WAL can tell more. */
export const untoldDeadlocks = (all: Alike[]): number[][] =>
  all
    .map(({ example }) => example.sides)
    .filter((sides) => sides.some(({ earlier }) => earlier.length === 0))
    .map((sides) => sides.flatMap((_, index) => xidOf(sides, index) || []))
    .filter((xids) => xids.length > 0);

/** A plain read is left out, since it takes no lock that a writer waits for. */
const tablesLockedBy = (sql: string): string[] =>
  statementsIn(sql)
    .flatMap(({ tree }) =>
      isQuery(tree) && lockingSelectsIn(tree).length === 0
        ? writesIn(tree).map(({ relation }) => relation)
        : relationsIn(tree),
    )
    .flatMap(({ relname }) => relname ?? []);

export function patternOf(
  { example, applications, ...totals }: Alike,
  wal: WalWrites,
  showQuery: ShowQuery,
): Pattern {
  const { sides, source } = example;
  const known = applications.map((names) => [...names].sort().join(', '));
  const names = known.map((name, index) =>
    name && known.indexOf(name) === known.lastIndexOf(name)
      ? name
      : `side ${index + 1}${name && ` (${name})`}`,
  );
  const waits = sides.map((side, index) => sideOf({ ...side, who: names[index]! }));
  const wanted = waits.map(({ wants, part }) =>
    wants && part !== 'other' ? unquoted(wants).at(-1) : undefined,
  );

  const describe = ({ earlier, statement }: PastSide, index: number): PatternSide => {
    const [had, wants] = [wanted.at(index - 1), wanted[index]];
    // The log may be another server's, whose transaction of that number did something else.
    const written = wal.get(xidOf(sides, index)) ?? [];
    const isInWal = earlier.length === 0 && written.length > 0 && (!had || written.includes(had));
    const before = isInWal ? written : earlier.flatMap(tablesLockedBy);
    return {
      name: names[index]!,
      applications: [...applications[index]!].sort(),
      statements: [...earlier, statement].flatMap((sql) => shown(sql, showQuery) ?? []),
      tables: distinct([...before, had, wants].flatMap((table) => table ?? [])),
      writes: isInWal ? written : [],
      earlierFrom: isInWal ? 'wal' : earlier.length === 0 ? null : source === 'log' ? 'log' : 'looks',
    };
  };
  const isOfLocks = source === 'log' || sides.every(({ mode }) => mode);
  return {
    ...totals,
    sides: sides.map(describe),
    inversion: inversionOf(
      names,
      wanted,
      waits.every(({ part }) => part === 'rows' || part === 'keys'),
    ),
    prevention: isOfLocks ? measuresAsText([lockOrderOf(waits)], showQuery) : example.prevention,
  };
}

function inversionOf(names: string[], wanted: (string | undefined)[], isOfRows: boolean): string | null {
  if (wanted.includes(undefined)) return null;
  const clauses = names.flatMap((name, index) =>
    wanted.at(index - 1) === wanted[index]
      ? []
      : `${name} locks ${wanted.at(index - 1)} and then ${wanted[index]}`,
  );
  if (clauses.length > 0) return `${clauses.join('; ')}.`;
  return isOfRows ? `They lock the rows of ${wanted[0]} in different orders.` : null;
}
