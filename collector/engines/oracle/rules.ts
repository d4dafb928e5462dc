import { MAX_FRAMES } from '../../../agent/host/stacks/stack-schema.js';
import type { EngineRules, StackRules } from '../engine-rules.js';
import { TRACES_ONLY } from '../traces-only.js';
import { preventRoot, whyNeverEnded } from './roots.js';
import { addressOf, memberOf, nameSessions } from './sessions.js';

const STACKS: StackRules = {
  landmarks: [],
  // System calls, and the layers that every wait and every enqueue goes through.
  plumbing:
    /^(_|(semtimedop|semop|read|poll|nanosleep)$|s?skgp|ksl[iw]|ksq|ksip|kjus|s?ntt|ns[bdp]|nio|ksarcv)/,
  inferSlices: () => null,
  knownStack(node) {
    const names = memberOf(node)?.stack?.split(' ').filter(Boolean).slice(0, MAX_FRAMES) ?? [];
    return names.length > 0
      ? { frames: names.map((name) => ({ name, file: 'oracle', offset: null, isOwn: true })) }
      : { refusal: 'the trace has no short stack; oradebug hanganalyze 3 writes them' };
  },
};

export const ORACLE: EngineRules = {
  ...TRACES_ONLY,
  identify: nameSessions,
  activityOf: (_graph, { backend: { waitEvent, state } }) =>
    state === null
      ? 'unseen'
      : waitEvent?.type === 'Timeout'
        ? 'sleeping'
        : waitEvent
          ? 'waiting'
          : 'working',
  preventRoot,
  commands: {
    ...TRACES_ONLY.commands,
    effectOf: (session) => ({
      instead: whyNeverEnded(session),
      whyCancelFails: 'a cancel would leave its transaction open',
      loses: 'its connection and any open transaction',
    }),
    // The serial number keeps the command from a later session with the same sid.
    preconditionOf: addressOf,
    signal: (_action, targets) => ({
      text: targets
        .map(({ precondition }) => `ALTER SYSTEM KILL SESSION '${precondition}' IMMEDIATE;`)
        .join(' '),
      database: null,
    }),
  },
  detectors: {
    ...TRACES_ONLY.detectors,
    ownResponse: ({ kind }) =>
      `The trace shows one moment${kind === 'deadlock' ? ', and no sign that Oracle ends this' : ''}. Before you act, check BLOCKING_SESSION in GV$SESSION.`,
  },
  stacks: STACKS,
  names: { id: 'sid', system: 'oracle.db', attributes: 'oracle' },
};
