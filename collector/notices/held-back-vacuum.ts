import { distinct, groupBy, remember } from '../../agent/collections.js';
import {
  mayBeOneSystem,
  type BloatedTable,
  type HorizonHolder,
  type Instance,
} from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { ageOf, nameOf } from '../graph/describe.js';
import { preparedNodesOf } from '../graph/lock-owners.js';
import { namedServerOf, type Node, type Process } from '../graph/node.js';
import { inSameTransaction, WaitGraph } from '../graph/wait-graph.js';
import { capitalised, duration, listOf } from '../text/words.js';
import { idlesInTransaction, type Notice, type NoticeContext, type RememberingCheck } from './notice.js';

/** Rows die under any old snapshot. With fewer transactions since, only a vacuum that has left them proves that they are held. */
const MANY_TRANSACTIONS = 5000;
/** In multiples of the time after which a finding is stuck. A report that runs is doing its job, and a standby may run one too. */
const PATIENCE = { resting: 1, remote: 6, running: 12 };
/** By default a standby says what it needs every 10 s. */
const FEEDBACK_MILLIS = 15_000;

interface Sighting {
  readAt: number;
  age: number;
  /** It held another transaction id before this one. */
  sawItBegin: boolean;
}

interface Hold {
  holder: HorizonHolder;
  node: Node;
  /** Where that of the node does not say it. */
  label?: string;
  /** On a standby that is watched too, the session whose snapshot it is. */
  reader?: Process;
  /** For how long, as far as that is known, and as far as the pace of transactions suggests. */
  millis: number;
  likelyMillis: number;
  isExact: boolean;
  pace: keyof typeof PATIENCE;
}

/** Remembers since when each standby and slot has held its transaction id, which no server records. */
export class HeldBackVacuum implements RememberingCheck {
  /** It takes two readings to tell how fast transactions go. */
  isInDoubt = false;
  private seen = new Map<string, Sighting & { xid: number }>();

  next({ graph, stuckAfterMillis }: NoticeContext): Notice[] {
    return [...this.holdsIn(graph)].flatMap(([instance, holds]) =>
      noticeOf(instance, holds, stuckAfterMillis),
    );
  }

  private holdsIn(graph: WaitGraph): Map<Instance, Hold[]> {
    const before = this.seen;
    this.seen = new Map();
    this.isInDoubt = false;
    const holds = new Map<Instance, Hold[]>();
    for (const instance of graph.now.instances) {
      const { horizon, readAt = 0 } = instance.background ?? {};
      for (const holder of horizon?.holders ?? []) {
        const key = `${instance.server} ${holder.slot ?? holder.pid ?? holder.xid}`;
        const last = before.get(key);
        const first =
          last?.xid === holder.xid
            ? last
            : { xid: holder.xid, age: holder.age, readAt, sawItBegin: last !== undefined };
        this.seen.set(key, first);
        const hold = holdOf(graph, instance, holder, readAt, first);
        if (hold) remember(holds, instance, () => []).push(hold);
        this.isInDoubt ||= hold?.pace === 'remote' && !last;
      }
    }
    return holds;
  }
}

function holdOf(
  graph: WaitGraph,
  instance: Instance,
  holder: HorizonHolder,
  readAt: number,
  first: Sighting,
): Hold | undefined {
  const { kind, pid, slot, xid, age } = holder;
  const known = (node: Node, since: number | null | undefined, pace: Hold['pace']): Omit<Hold, 'node'> => {
    const millis = ageOf(node, since) ?? 0;
    return { holder, millis, likelyMillis: millis, isExact: true, pace };
  };
  const ofSession = (node: Process): Omit<Hold, 'node'> =>
    idlesInTransaction(node)
      ? known(node, node.backend.stateChangedAt, 'resting')
      : known(node, node.backend.transactionStartedAt, 'running');
  const process = pid === null ? undefined : graph.process(instance, pid);
  if (kind === 'session')
    return process && inSameTransaction(process) ? { ...ofSession(process), node: process } : undefined;
  if (kind === 'prepared') {
    const node = preparedNodesOf(graph, instance).find(({ prepared }) => Number(prepared?.xid) === xid);
    return node && { ...known(node, node.prepared?.preparedAt, 'resting'), node };
  }

  const about = distinct(
    [process?.backend.application, process?.backend.client, slot && `slot ${slot}`].filter(Boolean),
  ).join(', ');
  const label =
    kind === 'feedback'
      ? `the feedback of a standby${about && ` (${about})`}`
      : `${process ? '' : 'the unused '}replication slot ${slot}`;
  const node = process ?? graph.thing(instance, 'unknown', `slot/${slot}`, { label });
  const reader = graph.processes.find(
    (other) =>
      kind === 'feedback' &&
      other.instance.isStandby &&
      mayBeOneSystem(other.instance, instance) &&
      !other.owner &&
      other.backend.xmin === xid,
  );
  if (reader) return { ...ofSession(reader), node, reader, label };
  const millis = readAt - first.readAt;
  const begun = age - first.age;
  const likelyMillis =
    pid === null
      ? Infinity
      : first.sawItBegin || millis === 0
        ? millis
        : begun > 0
          ? (millis * age) / begun
          : Infinity;
  return {
    holder,
    node,
    label,
    millis,
    likelyMillis,
    isExact: false,
    pace: pid === null ? 'resting' : 'remote',
  };
}

function noticeOf(instance: Instance, holds: Hold[], stuckAfterMillis: number): Notice | Notice[] {
  const oldestFor = ({ database, isCatalog }: BloatedTable): Hold | undefined =>
    holds.find(
      ({ holder }) => (holder.database ?? database) === database && (isCatalog || !holder.catalogsOnly),
    );
  const isHeld = (table: BloatedTable): boolean => {
    const hold = oldestFor(table);
    if (!hold) return false;
    const patience = Math.max(
      PATIENCE[hold.pace] * stuckAfterMillis,
      hold.pace === 'remote' ? FEEDBACK_MILLIS : 0,
    );
    const isProven =
      hold.holder.age >= MANY_TRANSACTIONS ||
      (hold.isExact && (table.vacuumedAt ?? 0) > instance.clock - hold.millis);
    return isProven && hold.likelyMillis >= patience;
  };
  const [[hold, tables] = []] = groupBy(
    (instance.background?.horizon?.tables ?? []).filter(isHeld),
    oldestFor,
  );
  if (!hold || !tables) return [];
  const { holder, node, reader, label, millis, isExact } = hold;
  const who = reader
    ? `${nameOf(reader)} on standby ${reader.instance.server}, through its feedback,`
    : (label ?? nameOf(node));
  const lasted = isExact
    ? `${duration(millis)} and `
    : millis >= 1000
      ? `at least ${duration(millis)} and `
      : '';
  const [worst, ...others] = tables;
  const more = others.length > 0 ? ` So do ${listOf(others.map(({ name }) => name))}.` : '';
  return {
    kind: 'held-back-vacuum',
    nodes: reader ? [reader] : [node],
    server: namedServerOf(instance),
    summary: `${capitalised(who)} has held back vacuum for ${lasted}${holder.age.toLocaleString('en')} transaction${holder.age > 1 ? 's' : ''}. Table ${worst.name} in database ${worst.databaseName} piles up dead rows: ${worst.dead.toLocaleString('en')}, to ${worst.live.toLocaleString('en')} live.${more}`,
    advice: rulesOf(instance).words.horizonAdvice(holder, reader ?? node),
  };
}
