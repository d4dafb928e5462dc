import { isInnodbLock } from '../../../agent/engines/mariadb/lock-object.js';
import type { Engine } from '../../../agent/observation/types.js';
import { wantedLock } from '../../graph/claims.js';
import { duration } from '../../text/words.js';
import type { DetectorRules, EngineRules } from '../engine-rules.js';
import { COMMAND_RULES, GUARD_SUPPORT } from './commands.js';
import { LOCK_RULES } from './locks.js';
import { preventRoot } from './prevention.js';
import { STATEMENT_RULES } from './statements.js';
import { WORDS } from './words.js';

/** As major * 100 + minor. */
const RELEASES = { oldestRun: 1011, newest: 1108 };
const releaseOf = ({ versionNumber }: Engine): number => Math.floor(versionNumber / 100);

const DETECTOR_RULES: DetectorRules = {
  ownResponse({ roots }) {
    const millis = roots.find(({ kind }) => kind === 'standby')?.instance.mariadb?.semiSync.timeoutMillis;
    return millis === undefined
      ? null
      : `After rpl_semi_sync_master_timeout (${duration(millis)}), MariaDB stops waiting, and replicates asynchronously until a replica has caught up.`;
  },
  isLocalCycle: () => false,
  // Each of its two detectors ends a cycle as it forms, so one that has lasted is one that they miss.
  localResponse(_instance, members) {
    const inInnodb = members.filter((node) => isInnodbLock(wantedLock(node) ?? { type: '' })).length;
    const ending =
      'It lasts until a wait for a row reaches innodb_lock_wait_timeout, and may then form again.';
    if (inInnodb === 0)
      return 'MariaDB has not detected this. It lasts until a wait reaches lock_wait_timeout.';
    return inInnodb === members.length
      ? `MariaDB has not detected this. Its detector follows only one holder of a shared row, and none if innodb_deadlock_detect is off. ${ending}`
      : `MariaDB will not detect this, since row locks and metadata locks have separate detectors. ${ending}`;
  },
  globalResponse: () => null,
};

export const MARIADB: EngineRules = {
  identify(graph, instances) {
    for (const node of instances.flatMap((instance) => graph.processesOf(instance)))
      if (node.backend.type === 'client backend') node.label = `connection ${node.backend.pid}`;
  },
  activityOf: (_graph, { backend: { waitEvent } }) =>
    waitEvent?.type === 'Timeout' ? 'sleeping' : waitEvent && waitEvent.type !== 'IO' ? 'waiting' : 'working',
  prune: () => undefined,
  queries: () => [],
  backgroundWork: () => [],
  preventRoot,
  locks: LOCK_RULES,
  statements: STATEMENT_RULES,
  commands: COMMAND_RULES,
  detectors: DETECTOR_RULES,
  words: WORDS,
  names: { id: 'connection_id', system: 'mariadb', attributes: 'mariadb' },
  guard: GUARD_SUPPORT,
  stacks: {
    landmarks: [],
    inferSlices: () => null,
    knownStack: () => ({ refusal: 'waitgraph takes no stacks of MariaDB' }),
  },
  partName: () => null,
  partNoun: 'server',
  routeAcross: () => null,
  abilities: [
    { name: "every session's statement and state", needs: [] },
    { name: "InnoDB's row locks, with their holders", needs: ['activity'] },
    { name: 'the holders of metadata locks, and so deadlocks through them', needs: ['holders'] },
  ],
  newestKnownBefore: (engine) => (releaseOf(engine) > RELEASES.newest ? 'MariaDB 11.8' : null),
  // One that has never answered has no version.
  isTested: (engine) => engine.versionNumber === 0 || releaseOf(engine) >= RELEASES.oldestRun,
};
