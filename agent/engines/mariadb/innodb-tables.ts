/** InnoDB's list of its tables. To read it takes no metadata lock, and no right but PROCESS. */
import { partsOf } from './lock-object.js';
import { rowsOrNone, type Session } from './session.js';

/** The name of an ALTER's copy of its table goes on with the server's pid and the session's id. */
const COPY = '/#sql-alter-[0-9a-f]+-([0-9a-f]+)';

/** The list has the names of files, with any partition after a `#`. */
function patternOf(name: string): string {
  const { database = '', table = '' } = partsOf(name);
  return `^${[database, table].map((part) => part.replace(/\W/g, '@[^/#]{2,4}')).join('/')}(#|$)`;
}

/** `outside` are those of `tables` that are not InnoDB's, and `copiers` the sessions whose ALTER has made a copy. */
export async function readInnodbTables(
  session: Session,
  tables: string[],
): Promise<{ outside: string[]; copiers: number[] }> {
  const rows = await rowsOrNone<{ name: string }>(
    session,
    `SELECT NAME AS name FROM information_schema.INNODB_SYS_TABLES WHERE NAME RLIKE '${[COPY, ...tables.map(patternOf)].join('|')}'`,
  );
  const matches = (pattern: string): RegExpExecArray[] =>
    rows.flatMap(({ name }) => [new RegExp(pattern, 'i').exec(name)].filter((match) => match !== null));
  return {
    outside: tables.filter((table) => matches(patternOf(table)).length === 0),
    copiers: matches(COPY).map(([, id = '']) => parseInt(id, 16)),
  };
}
