/** Signs that some session keeps a table with no transaction. None of them says which session it is. */
import type { Lock } from '../../observation/types.js';
import { isRestrictive } from './lock-modes.js';
import { rowsOrNone, type Session } from './session.js';
import type { Views } from './views.js';

interface TableUser {
  /** InnoDB gives no session id for one that has no transaction. */
  address: string;
  keeps: boolean;
}

const TABLES_IN_USE = /^---TRANSACTION (\S+), (.*)\nmysql tables in use (\d+), locked (\d+)$/gm;

/** InnoDB shows nothing of HANDLER or BACKUP LOCK, and to count them cannot tell that all have been undone. */
function countsSuggestKeeper({ status }: Views): boolean {
  const count = (command: string): number => status.get(`COM_${command}`) ?? 0;
  const isUnpaired = count('LOCK_TABLES') > 0 && count('LOCK_TABLES') !== count('UNLOCK_TABLES');
  return isUnpaired || count('HA_OPEN') > 0 || count('BACKUP_LOCK') > 0;
}

/** The sessions that have InnoDB's tables in use. Undefined if the list was cut, which takes its heading. */
async function readTableUsers(session: Session): Promise<TableUser[] | undefined> {
  const [row] = await rowsOrNone<{ Status: string }>(session, 'SHOW ENGINE INNODB STATUS');
  if (!row?.Status.includes('\nLIST OF TRANSACTIONS')) return undefined;
  return [...row.Status.matchAll(TABLES_IN_USE)].map(([, address, state, inUse, locked]) => ({
    address: address!,
    // An ALTER that has finished its copy still counts that as locked.
    keeps: state!.startsWith('not started') && Number(locked) <= Number(inUse),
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
    if (waits.some((wait) => !this.waits.has(wait))) await this.read(session, ({ keeps }) => keeps);
    this.waits = new Set(waits);
    return isCounted || this.keepers?.size !== 0;
  }

  private async read(session: Session, isAdded: (user: TableUser) => boolean): Promise<void> {
    const users = await readTableUsers(session);
    const left = users?.filter((user) => this.keepers?.has(user.address) || isAdded(user));
    this.keepers = left && new Set(left.map(({ address }) => address));
  }
}
