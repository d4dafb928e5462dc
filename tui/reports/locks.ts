import { conflictingModes } from '../../collector/engines/postgresql/lock-modes.js';
import { DML_RULES, DML_TABLE } from '../../collector/lock-levels/dml.js';
import { SETUPS, type Setup } from '../../collector/lock-levels/setups.js';
import { MODE_TABLE, type ConflictTable } from '../../collector/lock-levels/solver.js';
import { STATEMENTS, type Comparison, type Statement } from '../../collector/lock-levels/statements.js';
import { count } from '../../collector/text/words.js';
import { aligned, sectionsAsText } from './columns.js';

export interface LocksReport {
  text: () => string;
  json: object;
}

const ENGINE_TODAY =
  'On heap tables, Greenplum 6.24.3 takes Exclusive for all five classes with the global deadlock detector off, and RowExclusive with it on.';
const PROPOSAL = 'This is a design proposal, not what the engine does.';

const short = (mode: string | null): string => mode?.replace(/Lock$/, '') ?? '-';

const grid = ({ names, conflicts }: ConflictTable): string[] =>
  aligned([
    ['', ...names],
    ...names.map((name, row) => [name, ...conflicts[row]!.map((conflict) => (conflict ? 'X' : '.'))]),
  ]);

/** As `locks solve` reads it. */
const pairs = ({ names, conflicts }: ConflictTable): object => ({
  classes: names,
  conflicts: names.flatMap((a, row) =>
    names.flatMap((b, column) => (column >= row && conflicts[row]![column] ? [[a, b]] : [])),
  ),
});

export function overviewReport(setups: Setup[], only?: Statement): LocksReport {
  const modesOf = ({ modes }: Statement): object =>
    Object.fromEntries(setups.map((setup) => [setup, modes[setup]]));
  if (only) {
    const rows = setups.map((setup) => {
      const mode = only.modes[setup];
      return [
        SETUPS[setup],
        short(mode),
        conflictingModes(mode ?? '')
          .map(short)
          .join(', '),
      ];
    });
    const conflicts = Object.fromEntries(
      setups.map((setup) => [setup, conflictingModes(only.modes[setup] ?? '')]),
    );
    return {
      text: () => sectionsAsText([aligned([[only.name, 'Takes', 'Conflicts with'], ...rows])]),
      json: { name: only.name, modes: modesOf(only), conflicts },
    };
  }
  return {
    text: () =>
      sectionsAsText([
        ['X marks two modes that conflict.'],
        grid({ ...MODE_TABLE, names: MODE_TABLE.names.map(short) }),
        ['The lock that a statement takes on its table; - where the engine does not have it.'],
        aligned([
          ['', ...setups.map((setup) => SETUPS[setup])],
          ...STATEMENTS.map(({ name, modes }) => [name, ...setups.map((setup) => short(modes[setup]))]),
        ]),
      ]),
    json: {
      modes: Object.fromEntries(MODE_TABLE.names.map((mode) => [mode, conflictingModes(mode)])),
      statements: Object.fromEntries(STATEMENTS.map((statement) => [statement.name, modesOf(statement)])),
    },
  };
}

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
    SETUPS[setup],
    ...modes.map(short),
    blocks === null ? '-' : blocks ? 'yes' : 'no',
  ]);
  const cautions = [
    blocking < known.length &&
      first.takesRows &&
      second.takesRows &&
      'One may still wait for the other over the same row or unique key.',
    blocking < known.length &&
      [first, second].some(({ name }) => name === 'REINDEX') &&
      'REINDEX also locks each index, which blocks nearly every query on the table.',
    blocking < known.length &&
      [first, second].some(({ name }) => /INDEX CONCURRENTLY/.test(name)) &&
      'CONCURRENTLY also waits for older transactions to end.',
    mustSerialise !== null &&
      `By the rules of waitgraph locks dml, they ${mustSerialise ? 'must' : 'need not'} be serialised.`,
  ].filter((caution) => caution !== false && caution !== undefined);
  return {
    text: () =>
      sectionsAsText([[verdict], aligned([['', first.name, second.name, 'Conflict'], ...rows]), cautions]),
    json: { first: first.name, second: second.name, answers, mustSerialise, cautions },
  };
}

export const dmlReport = (): LocksReport => ({
  text: () =>
    sectionsAsText([
      ['X marks two classes of Greenplum DML that must be serialised.'],
      grid(DML_TABLE),
      DML_RULES,
      [ENGINE_TODAY],
    ]),
  json: { ...pairs(DML_TABLE), rules: DML_RULES, engine: ENGINE_TODAY },
});

export function solutionReport(table: ConflictTable, assignments: string[][]): LocksReport {
  const readable = assignments.filter((modes) => !modes.includes('AccessExclusiveLock'));
  const caveat = table === DML_TABLE ? `${PROPOSAL} ${ENGINE_TODAY}` : PROPOSAL;
  const found = `${count(assignments.length, 'assignment')} of lock modes ${assignments.length === 1 ? 'has' : 'have'} exactly these conflicts`;
  return {
    text: () =>
      sectionsAsText(
        assignments.length === 0
          ? [['There is no assignment of lock modes with exactly these conflicts.'], grid(table)]
          : [
              [`${found}, ${readable.length} of them without AccessExclusive, which blocks readers.`],
              aligned([table.names, ...assignments.map((modes) => modes.map(short))]),
              [caveat],
            ],
      ),
    json: { ...pairs(table), assignments, proposal: caveat },
  };
}
