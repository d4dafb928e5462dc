import type { Engine } from '../../../agent/observation/types.js';
import type { EngineRules } from '../engine-rules.js';

/** The newest version whose wait events all have a rule, and the newest that was run. */
const NEWEST = { known: 19, run: 18 };

const majorOf = ({ versionNumber }: Engine): number => Math.floor(versionNumber / 10000);

export const POSTGRESQL: EngineRules = {
  identify(graph, instances) {
    for (const node of instances.flatMap((instance) => graph.processesOf(instance))) {
      const { leaderPid, pid } = node.backend!;
      const leader = leaderPid && graph.process(node.instance, leaderPid);
      if (leader && leader !== node && !node.owner)
        Object.assign(node, { owner: leader, isWorker: true, label: `worker ${pid}` });
    }
  },
  activityOf: (_graph, { event, backend }) =>
    event === 'idle' ? 'idle' : !backend!.waitEvent || event === 'ends by itself' ? 'working' : 'waiting',
  reportsAllWaits: () => true,
  otherLockTypes: [],
  keeperOf: (_graph, holder) => holder,
  sessionSharesLocks: false,
  mirror: null,
  prune: () => undefined,
  queries: () => [],

  partName: () => null,
  partNoun: 'server',
  routeAcross: () => null,
  isLocalCycle: () => false,
  globalResponse: () => null,
  preparedAdvice: () => null,
  hasLocalLockView: true,

  abilities: [
    { name: 'locks, in every database', needs: [] },
    { name: "every session's query and state", needs: ['activity'] },
    { name: 'stopped processes, stalled clients and stuck parallel workers', needs: ['processes'] },
  ],
  newestKnownBefore: (engine) => (majorOf(engine) > NEWEST.known ? `PostgreSQL ${NEWEST.known}` : null),
  isTested: (engine) => majorOf(engine) <= NEWEST.run,
};
