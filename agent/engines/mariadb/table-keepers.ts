/** Signs that some session keeps a table with no transaction. None of them says which session it is. */
import type { Lock } from '../../observation/types.js';
import { isRestrictive } from './lock-modes.js';
import { rowsOrNone, type Session } from './session.js';
import type { Views } from './views.js';

interface TableUser {
  /** InnoDB gives no session id for one that has no transaction. */
  address: string;
  hasTransaction: boolean;
  inUse: number;
  locked: number;
}

const TABLES_IN_USE = /^---TRANSACTION (\S+), (.*)\nmysql tables in use (\d+), locked (\d+)$/gm;

const countOf = ({ status }: Views, command: string): number => status.get(`COM_${command}`) ?? 0;

/** InnoDB shows nothing of HANDLER or BACKUP LOCK, and to count them cannot tell that all have been undone. */
function countsSuggestKeeper(views: Views): boolean {
  const locks = countOf(views, 'LOCK_TABLES');
  const isUnpaired = locks > 0 && locks !== countOf(views, 'UNLOCK_TABLES');
  return isUnpaired || countOf(views, 'HA_OPEN') > 0 || countOf(views, 'BACKUP_LOCK') > 0;
}

/**
 * What FLUSH TABLES keeps is not counted as locked. What LOCK TABLES keeps is, but so is the table of a CREATE TRIGGER that
 * waits. An ALTER that has finished its copy still counts that too, and so has more locked than in use.
 */
const looksLikeKeeper = ({ hasTransaction, inUse, locked }: TableUser, views: Views): boolean =>
  !hasTransaction && (locked === 0 || (locked <= inUse && countOf(views, 'LOCK_TABLES') > 0));

/** The sessions that have InnoDB's tables in use. Undefined if the list was cut, which takes its heading. */
async function readTableUsers(session: Session): Promise<TableUser[] | undefined> {
  const [row] = await rowsOrNone<{ Status: string }>(session, 'SHOW ENGINE INNODB STATUS');
  if (!row?.Status.includes('\nLIST OF TRANSACTIONS')) return undefined;
  return [...row.Status.matchAll(TABLES_IN_USE)].map(([, address, state, inUse, locked]) => ({
    address: address!,
    hasTransaction: !state!.startsWith('not started'),
    inUse: Number(inUse),
    locked: Number(locked),
  }));
}

export class TableKeepers {
  private waits = new Set<string>();
  /** Those who have had tables at every reading since a wait began. Undefined if that is not known. */
  private keepers: Set<string> | undefined = new Set();

  /**
   * Every statement looks like a keeper as it starts, so those who have let go are dropped. This comes before the waiters
   * are read, or a wait could be seen without the keeper whose going has just ended it.
   */
  async recheck(session: Session): Promise<void> {
    if (this.keepers?.size) await this.read(session, () => false);
  }

  /** Asks InnoDB only if a wait is new. Those who join a queue of everyday statements make no new wait. */
  async mayExist(session: Session, views: Views, metadata: Lock[]): Promise<boolean> {
    const isCounted = countsSuggestKeeper(views);
    const waits = metadata
      .filter(({ type, granted }) => !isCounted && type === 'table' && !granted)
      .map(({ tag, mode, waitStartedAt }) => (isRestrictive(mode) ? `${tag} ${waitStartedAt}` : tag));
    if (waits.length === 0) this.keepers = new Set();
    if (waits.some((wait) => !this.waits.has(wait)))
      await this.read(session, (user) => looksLikeKeeper(user, views));
    this.waits = new Set(waits);
    return isCounted || this.keepers?.size !== 0;
  }

  private async read(session: Session, isAdded: (user: TableUser) => boolean): Promise<void> {
    const users = await readTableUsers(session);
    const left = users?.filter((user) => this.keepers?.has(user.address) || isAdded(user));
    this.keepers = left && new Set(left.map(({ address }) => address));
  }
}
