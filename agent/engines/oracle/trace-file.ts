import { fstatSync } from 'node:fs';
import { InputError } from '../../errors.js';
import { linesOf, type TraceFile } from '../trace-file.js';
import { Accounts, LANDMARK } from './accounts.js';
import { lookOf } from './look.js';

const BANNER =
  /^(?:(?:Trace|Dump) file \S|Oracle (?:AI )?Database \d|\*\*\* (?:SESSION ID:|\d{4}-\d\d-\d\d))/;

const HOW_TO_TAKE_ONE =
  'To take one, connect with sqlplus / as sysdba, and run: oradebug setmypid, oradebug unlimit and oradebug hanganalyze 3 (in a cluster, oradebug -g all hanganalyze 3). It prints the name of its file';

function whyEmpty({ instead, broken }: Accounts): string {
  if (broken > 0)
    return 'its hang analysis or deadlock graph is cut short, or in a form that waitgraph does not read; give the whole file, as Oracle wrote it';
  if (instead === 'old analysis')
    return 'its hang analysis has the form of Oracle 10g or earlier, and waitgraph reads those of 11g and later';
  if (instead === 'alert log')
    return 'this is an alert log, which only mentions its deadlocks; give the trace file that it names after "More info in file"';
  return `it has no hang analysis and no deadlock graph. ${HOW_TO_TAKE_ONE}`;
}

/** Undefined unless the file's name or its start says that it is Oracle's. */
export function readOracleTrace(path: string, fd: number): TraceFile | undefined {
  const [start = []] = linesOf(fd);
  const isMarked = (line: string): boolean => BANNER.test(line) || LANDMARK.test(line);
  if (!/\.trc$/i.test(path) && !start.some((line) => isMarked(line.trim()))) return undefined;
  if (start.slice(0, 2).some((line) => /\0.\0.\0/.test(line)))
    throw new InputError('this is not UTF-8 text; if it is UTF-16, save it as UTF-8');
  const accounts = new Accounts();
  for (const lines of linesOf(fd))
    for (const line of lines) {
      const trimmed = line.trim();
      if (trimmed) accounts.read(trimmed);
    }
  accounts.finish();
  const { found, broken, dropped } = accounts;
  if (found.length === 0) throw new InputError(whyEmpty(accounts));
  const fileTime = Math.floor(fstatSync(fd).mtimeMs);
  const warnings = [
    broken > 0 &&
      `${path} has analyses or deadlock graphs that are cut short or damaged, which leaves out ${broken}`,
    dropped > 0 &&
      `${path} has too many analyses and deadlocks to keep, which leaves out the first ${dropped}`,
  ];
  return {
    format: 'Oracle trace',
    looks: found.map((account) => lookOf(account, fileTime)).sort((a, b) => a.takenAt - b.takenAt),
    warnings: warnings.filter((warning) => warning !== false),
  };
}
