import { groupBy } from '../../agent/collections.js';
import { isIdle } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { wordsAmong } from '../engines/wait-kinds.js';
import { fullLabel, processLabel, queuedClientsOf, sessionsOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import { isProcess, type Node, type Process } from '../graph/node.js';
import { sleepsOnFutex } from '../graph/processor.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { listOf } from '../text/words.js';
import { isRelay, programOf, selfDeadlocksIn } from './same-client.js';

const HINTS_SHOWN = 3;

export function hintsFor(graph: WaitGraph, finding: FindingGraph): string[] {
  const ofWaits = wordsAmong([...finding.cycle, ...finding.blocked], 'hint');
  if (finding.kind !== 'blocked') return ofWaits;
  return [
    ...sleepsInCode(finding),
    ...moreToFollow(finding),
    ...lostClients(finding),
    ...oneClientOnBothSides(graph, finding),
    ...seemsOneClient(finding),
    ...wantsSecondConnection(finding),
    ...ofWaits,
  ];
}

function sleepsInCode({ roots }: FindingGraph): string[] {
  const sleeper = roots.filter(isProcess).find(sleepsOnFutex);
  if (!sleeper) return [];
  return [
    `A sleep on a futex with no wait event is usually on a mutex of an extension or a library. To see the code, run waitgraph why ${sleeper.backend.pid} --stacks.`,
  ];
}

/** Transactions that each ask their pool for another connection fill it, and then wait for themselves. */
function wantsSecondConnection({ roots, blocked }: FindingGraph): string[] {
  const queued = new Set(queuedClientsOf(blocked).map(programOf));
  const isWaitingForItself = (root: Node): boolean =>
    root.activity === 'idle in transaction' &&
    Boolean(root.pooled?.application) &&
    queued.has(programOf(root));
  return roots.every(isWaitingForItself)
    ? [
        `${roots[0]!.pooled!.application} both fills the pool and queues for it. If its transactions each wait for a second connection, it has deadlocked itself.`,
      ]
    : [];
}

function moreToFollow({ blocked }: FindingGraph): string[] {
  const waiter = blocked.find(
    ({ wait }) => wait.perhaps ?? wait.later?.some((node) => !wait.on.includes(node)),
  );
  if (!waiter) return [];
  const { on, later = [], perhaps = [] } = waiter.wait;
  const next = [...later.filter((node) => !on.includes(node)), ...perhaps];
  return [
    `More may follow: ${waiter.label} waits for transactions one at a time, and could go on to wait for ${listOf(next.map(fullLabel))}.`,
  ];
}

/** A session that idles with locks may be waiting for its own client, which waits for a session behind it. */
function oneClientOnBothSides(graph: WaitGraph, { roots, blocked, suspects }: FindingGraph): string[] {
  const clientKey = ({ instance, backend }: Process): string =>
    `${instance.postmaster?.machine} ${backend.process?.client?.pid}`;
  const waiters = sessionsOf(blocked);
  const byClient = groupBy(waiters, clientKey);
  const idle = sessionsOf(roots).filter((root) => isIdle(root.backend) && !suspects.includes(root));
  return idle
    .flatMap((root) => {
      const client = root.backend.process?.client;
      if (!client) return [];
      const opener = graph.localProcess(root.instance, client.pid);
      if (opener && waiters.includes(opener))
        return `The client of ${root.label} is ${opener.label} itself, through ${rulesOf(root.instance).words.links}, so it is unlikely ever to end that transaction.`;
      const siblings = byClient.get(clientKey(root))?.filter((waiter) => waiter !== root) ?? [];
      if (siblings.length === 0 || isRelay(client)) return [];
      return `${listOf([root, ...siblings].map(({ label }) => label))} belong to the same client process (${processLabel(client)}). If it waits for one before it goes on with ${root.label}, it has deadlocked itself.`;
    })
    .slice(0, HINTS_SHOWN);
}

/** Where the host does not show whose connections they are. */
const seemsOneClient = (finding: FindingGraph): string[] =>
  selfDeadlocksIn(finding)
    .filter(({ root: { backend } }) => !backend.process?.client || isRelay(backend.process.client))
    .map(
      ({ root, waiter }) =>
        `${root.label} and ${waiter.label} seem to be one client: they have one address, user and application, and the second asked just after the first fell idle. If so, it has deadlocked itself, and ending either will fail it.`,
    );

const LOSSES = {
  closed: 'is gone: it has closed its connection',
  silent: 'seems to be gone: it leaves packets unanswered',
};

const lostClients = ({ roots, blocked }: FindingGraph): string[] =>
  sessionsOf([...roots, ...blocked.filter(({ wait }) => wait.kind === 'client')])
    .flatMap(({ label, backend }) =>
      backend.process?.clientLoss ? `The client of ${label} ${LOSSES[backend.process.clientLoss]}.` : [],
    )
    .slice(0, HINTS_SHOWN);
