import type { EngineRules } from './engine-rules.js';

const notInATrace = (): never => {
  throw new Error('a trace has no lock table, prepared transaction, notice or moving queue');
};

/**
 * The answers of an engine that is known only from its trace files. The engine has named each blocker itself, so nothing
 * is worked out from locks or from the text of statements. What takes a connection or two looks is never asked.
 */
export const TRACES_ONLY = {
  prune: () => undefined,
  queries: () => [],
  backgroundWork: () => [],
  locks: {
    modes: [],
    conflicts: notInATrace,
    kindOf: notInATrace,
    isOwnIdentity: notInATrace,
    stopsWork: notInATrace,
    keeperOf: notInATrace,
    mayHaveWritten: () => true,
    subjectOf: () => undefined,
    locksOfRow: () => [],
  },
  statements: {
    isMaintenance: () => false,
    commitsByItself: () => false,
    takesOnlyTransactionLocks: () => false,
    asksForAdvisoryLock: () => false,
    rollsBack: () => false,
    couldTake: notInATrace,
    loadParser: () => Promise.resolve(),
    slownessOf: () => undefined,
  },
  commands: { rollBack: notInATrace, rollBackLoses: '', preparedAdvice: notInATrace },
  detectors: { isLocalCycle: () => false, localResponse: notInATrace, globalResponse: () => null },
  words: {
    activityIn: () => undefined,
    crowdIn: notInATrace,
    queueAdvice: notInATrace,
    horizonAdvice: notInATrace,
    holdingsOf: notInATrace,
    idleAdvice: notInATrace,
    noticeAdvice: { 'connection-slots': '', 'pool-exhausted': '', 'ended-deadlocks': '' },
    findPrepared: '',
    shell: '',
    links: '',
  },
  partName: () => null,
  partNoun: 'instance',
  routeAcross: () => null,
  abilities: [],
  newestKnownBefore: () => null,
  isTested: () => false,
} satisfies { [Part in keyof EngineRules]?: Partial<EngineRules[Part]> };
