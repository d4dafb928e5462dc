/** InnoDB's list of its tables. To read it takes no metadata lock, and no right but PROCESS. */
import { partsOf } from './lock-object.js';
import { rowsOrNone, type Session } from './session.js';

const namesWhere = async (session: Session, condition: string): Promise<string[]> =>
  (
    await rowsOrNone<{ name: string }>(
      session,
      `SELECT NAME AS name FROM information_schema.INNODB_SYS_TABLES WHERE ${condition}`,
    )
  ).map(({ name }) => name);

/** The sessions whose ALTER has made a copy of its table. The copy's name ends with the session's id. */
export const copiersOf = async (session: Session): Promise<number[]> =>
  (await namesWhere(session, "NAME LIKE '%/#sql-alter-%'")).map((name) =>
    parseInt(name.slice(name.lastIndexOf('/')).split('-')[3] ?? '', 16),
  );

/** Those of these tables that are not InnoDB's. Its list has the names of files, with any partition after a `#`. */
export async function outsideInnodb(session: Session, tables: string[]): Promise<string[]> {
  const patterns = tables.map((name) => {
    const { database = '', table = '' } = partsOf(name);
    return `^${[database, table].map((part) => part.replace(/\W/g, '@[^/#]{2,4}')).join('/')}(#|$)`;
  });
  const names = await namesWhere(session, `NAME RLIKE '${patterns.join('|')}'`);
  return tables.filter((_, index) => !names.some((name) => new RegExp(patterns[index]!, 'i').test(name)));
}
