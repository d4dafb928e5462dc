import { conflictingModes } from '../../collector/engines/postgresql/lock-modes.js';
import { DML_RULES, DML_TABLE } from '../../collector/lock-levels/dml.js';
import { SETUPS, type Setup } from '../../collector/lock-levels/setups.js';
import { MODE_TABLE, type ConflictTable } from '../../collector/lock-levels/solver.js';
import { STATEMENTS, type Comparison, type Statement } from '../../collector/lock-levels/statements.js';
import { count } from '../../collector/text/words.js';
import { aligned } from './columns.js';

export interface LocksReport {
  /** Not made for JSON: a solution may have a hundred thousand rows to align. */
  sections: () => string[][];
  json: object;
}

const ENGINE_TODAY =
  'On heap tables, Greenplum 6.24.3 takes Exclusive for all five classes with the global deadlock detector off, and RowExclusive with it on.';
const PROPOSAL = 'This is a design proposal, not what the engine does.';

const modeName = (mode: string | null): string => mode?.replace(/Lock$/, '') ?? '-';

const grid = ({ names, conflicts }: ConflictTable): string[] =>
  aligned([
    ['', ...names],
    ...names.map((name, row) => [name, ...conflicts[row]!.map((conflict) => (conflict ? 'X' : '.'))]),
  ]);

/** As `locks solve` reads it. */
const conflictPairs = ({ names, conflicts }: ConflictTable): object => ({
  classes: names,
  conflicts: names.flatMap((a, row) =>
    names.flatMap((b, column) => (column >= row && conflicts[row]![column] ? [[a, b]] : [])),
  ),
});

const modesOf = ({ modes }: Statement, setups: Setup[]): object =>
  Object.fromEntries(setups.map((setup) => [setup, modes[setup]]));

export const overviewReport = (setups: Setup[]): LocksReport => ({
  sections: () => [
    ['X marks two modes that conflict.'],
    grid({ ...MODE_TABLE, names: MODE_TABLE.names.map(modeName) }),
    ['The lock that a statement takes on its table; - where the engine does not have it.'],
    aligned([
      ['', ...setups.map((setup) => SETUPS[setup].title)],
      ...STATEMENTS.map(({ name, modes }) => [name, ...setups.map((setup) => modeName(modes[setup]))]),
    ]),
  ],
  json: {
    modes: Object.fromEntries(MODE_TABLE.names.map((mode) => [mode, conflictingModes(mode)])),
    statements: Object.fromEntries(STATEMENTS.map((each) => [each.name, modesOf(each, setups)])),
  },
});

export function statementReport(statement: Statement, setups: Setup[]): LocksReport {
  const { name, modes } = statement;
  const conflicts = setups.map((setup) => [setup, conflictingModes(modes[setup] ?? '')] as const);
  const rows = conflicts.map(([setup, others]) => [
    SETUPS[setup].title,
    modeName(modes[setup]),
    others.map(modeName).join(', '),
  ]);
  return {
    sections: () => [aligned([[name, 'Takes', 'Conflicts with'], ...rows])],
    json: { name, modes: modesOf(statement, setups), conflicts: Object.fromEntries(conflicts) },
  };
}

/** How two statements may block each other although their table locks do not. */
const otherWaits = (both: Statement[]): string[] =>
  [
    both.every(({ takesRows }) => takesRows) &&
      'One may still wait for the other over the same row or unique key.',
    both.some(({ name }) => name === 'REINDEX') &&
      'REINDEX also locks each index, which blocks nearly every query on the table.',
    both.some(({ name }) => /INDEX CONCURRENTLY/.test(name)) &&
      'CONCURRENTLY also waits for older transactions to end.',
  ].filter((caution) => caution !== false);

export function comparisonReport({ first, second, answers, mustSerialise }: Comparison): LocksReport {
  const known = answers.filter(({ blocks }) => blocks !== null);
  const blocking = known.filter(({ blocks }) => blocks).length;
  const both = `${first.name} and ${second.name}`;
  const verdict =
    known.length === 0
      ? `This engine does not have both ${both}.`
      : blocking === known.length
        ? `Yes: on one table, ${both} block each other.`
        : blocking === 0
          ? `No: the table locks of ${both} do not conflict.`
          : `It depends on the engine whether ${both} block each other.`;
  const rows = answers.map(({ setup, modes, blocks }) => [
    SETUPS[setup].title,
    ...modes.map(modeName),
    blocks === null ? '-' : blocks ? 'yes' : 'no',
  ]);
  const cautions = blocking < known.length ? otherWaits([first, second]) : [];
  if (mustSerialise !== null)
    cautions.push(
      `By the rules of waitgraph locks dml, they ${mustSerialise ? 'must' : 'need not'} be serialised.`,
    );
  return {
    sections: () => [[verdict], aligned([['', first.name, second.name, 'Conflict'], ...rows]), cautions],
    json: { first: first.name, second: second.name, answers, mustSerialise, cautions },
  };
}

export const dmlReport = (): LocksReport => ({
  sections: () => [
    ['X marks two classes of Greenplum DML that must be serialised.'],
    grid(DML_TABLE),
    DML_RULES,
    [ENGINE_TODAY],
  ],
  json: { ...conflictPairs(DML_TABLE), rules: DML_RULES, engine: ENGINE_TODAY },
});

export function solutionReport(table: ConflictTable, assignments: string[][]): LocksReport {
  const readable = assignments.filter((modes) => !modes.includes('AccessExclusiveLock'));
  const caveat = table === DML_TABLE ? `${PROPOSAL} ${ENGINE_TODAY}` : PROPOSAL;
  const found = `${count(assignments.length, 'assignment')} of lock modes ${assignments.length === 1 ? 'has' : 'have'} exactly these conflicts`;
  return {
    sections: () =>
      assignments.length === 0
        ? [['There is no assignment of lock modes with exactly these conflicts.'], grid(table)]
        : [
            [`${found}, ${readable.length} of them without AccessExclusive, which blocks readers.`],
            aligned([table.names, ...assignments.map((modes) => modes.map(modeName))]),
            [caveat],
          ],
    json: { ...conflictPairs(table), assignments, proposal: caveat },
  };
}
