import { loadParser } from '../../collector/engines/postgresql/sql/parser.js';
import { DML_TABLE } from '../../collector/lock-levels/dml.js';
import { MAX_TABLE_BYTES, readConflictTable } from '../../collector/lock-levels/read-table.js';
import { setupsFor, type Detector } from '../../collector/lock-levels/setups.js';
import { solve } from '../../collector/lock-levels/solver.js';
import { compare, statementOf } from '../../collector/lock-levels/statements.js';
import { sectionsAsText } from '../../tui/reports/columns.js';
import {
  comparisonReport,
  dmlReport,
  overviewReport,
  solutionReport,
  statementReport,
  type LocksReport,
} from '../../tui/reports/locks.js';
import { readInput } from '../../agent/input-file.js';

interface LocksOptions {
  format: 'text' | 'json';
  engine?: string;
  detector?: Detector;
}

function print({ sections, json }: LocksReport, { format }: LocksOptions): void {
  process.stdout.write(format === 'json' ? `${JSON.stringify(json, null, 2)}\n` : sectionsAsText(sections()));
}

export async function locks(
  first: string | undefined,
  second: string | undefined,
  options: LocksOptions,
): Promise<void> {
  const setups = setupsFor(options);
  if (first === undefined) return print(overviewReport(setups), options);
  await loadParser();
  const statement = statementOf(first);
  if (second === undefined) return print(statementReport(statement, setups), options);
  print(comparisonReport(compare(statement, statementOf(second), setups)), options);
}

export const dml = (options: LocksOptions): void => print(dmlReport(), options);

export async function solveTable(file: string | undefined, options: LocksOptions): Promise<void> {
  const table = file === undefined ? DML_TABLE : await readInput(file, MAX_TABLE_BYTES, readConflictTable);
  print(solutionReport(table, solve(table)), options);
}
