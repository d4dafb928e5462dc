import { isIdle } from '../../../../../agent/observation/types.js';
import { namedServerOf, type Node } from '../../../../graph/node.js';
import { isLockWaiter, mostOf, subjectOf, timeInQueue, type QueueSubject } from '../../../../graph/queues.js';
import type { QueueRule } from '../../../wait-rule.js';

const ADVICE: Record<QueueSubject['kind'], string> = {
  rows: 'Writers of one row take turns, so spread the writes over more rows, or batch them',
  relation:
    'These statements take conflicting locks on it, so run fewer of them at once, or use a weaker lock',
  extension: 'Writers take turns to add pages to it, so load in larger batches, or partition it',
  notify:
    'Transactions that have sent a NOTIFY commit one at a time, so send fewer, or send them from one session',
  advisory: 'Its users take turns, so use a narrower key, or try for it with pg_try_advisory_lock',
  other: 'These statements take turns on it, so run fewer of them at once',
};

/** What the holders do with their turn is what sets the queue's pace. */
function causeOf(holders: Node[], { kind }: QueueSubject): string {
  if (kind === 'notify' || mostOf(holders, isCommitting))
    return 'Speed up commits, since each turn lasts as long as one. Look at the disk, commit_delay and any synchronous standby';
  if (mostOf(holders, ({ backend }) => backend !== undefined && isIdle(backend)))
    return 'Commit sooner: the holders idle inside their transactions';
  if (mostOf(holders, isLockWaiter))
    return 'Take this lock last: the holders wait for other locks while they have it';
  return 'Take this lock last, or shorten what follows it: the holders run statements while they have it';
}

const isCommitting = ({ backend }: Node): boolean =>
  /^(SyncRep|WAL(Write|Sync)|CommitDelay)$/i.test(backend?.waitEvent?.name ?? '');

export const LOCK_QUEUE: QueueRule = {
  noun: 'session',
  subjectOf(waiter) {
    const name = subjectOf(waiter)?.name;
    return name
      ? { name, place: `${namedServerOf(waiter.instance)} ${waiter.backend!.database}` }
      : undefined;
  },
  timeInQueue,
  advise(waiter, holders) {
    const subject = subjectOf(waiter)!;
    return { remedies: [causeOf(holders, subject), ADVICE[subject.kind]] };
  },
};
