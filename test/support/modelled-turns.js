import { readCapture } from '../../dist/samples/capture.js';

const [{ instances, ...LOOK }] = readCapture('advisory');
const [INSTANCE] = instances;
const CLIENT = INSTANCE.backends.find(({ waitEvent }) => waitEvent?.type === 'Lock');
const LOCK = INSTANCE.locks.find(({ granted }) => !granted);

/**
 * Looks at clients that take turns on an advisory lock, in one statement each, on a host so busy that a hand-over takes
 * time. A real look falls into one too seldom to test it. A client takes `lagMillis` for each of its steps: to wake, to
 * report that it is idle, to come back and to ask.
 */
export function modelledTurns({ clients, turnMillis, lagMillis }) {
  const round = clients * turnMillis;
  const stepsOf = (client, time) => {
    const sinceRelease = (time + round - (client + 1) * turnMillis) % round;
    const releasedAt = time - sinceRelease;
    const [idleAt, backAt, askedAt] = [1, 2, 3].map((steps) => releasedAt + steps * lagMillis);
    return { releasedAt, idleAt, backAt, askedAt, grantedAt: releasedAt + round - turnMillis };
  };
  const backendAt = (client, time) => {
    const { idleAt, backAt, askedAt, grantedAt } = stepsOf(client, time);
    const isIdle = time >= idleAt && time < backAt;
    const queryStartedAt = INSTANCE.clock + (time < backAt ? backAt - round : backAt);
    const [type, name] = isIdle
      ? ['Client', 'ClientRead']
      : time < askedAt
        ? []
        : time < grantedAt + lagMillis
          ? ['Lock', 'advisory']
          : ['Timeout', 'PgSleep'];
    return {
      ...CLIENT,
      pid: client + 1,
      process: undefined,
      query: 'begin; select pg_advisory_xact_lock(1); select pg_sleep(2); commit',
      state: isIdle ? 'idle' : 'active',
      waitEvent: type ? { type, name } : null,
      queryStartedAt,
      transactionStartedAt: isIdle ? null : queryStartedAt,
      stateChangedAt: isIdle ? INSTANCE.clock + idleAt : queryStartedAt,
    };
  };
  const locksAt = (client, time) => {
    const { askedAt, grantedAt } = stepsOf(client, time);
    const granted = time >= grantedAt;
    const waitStartedAt = granted ? null : INSTANCE.clock + askedAt;
    const transaction = `${client}/${askedAt}`;
    return time < askedAt ? [] : [{ ...LOCK, pid: client + 1, transaction, granted, waitStartedAt }];
  };
  const all = Array.from({ length: clients }, (_, client) => client);
  /** The sessions are read `tornMillis` after the locks. */
  return (time, tornMillis) => ({
    ...LOOK,
    takenAt: LOOK.takenAt + time + tornMillis,
    instances: [
      {
        ...INSTANCE,
        postmaster: undefined,
        clock: INSTANCE.clock + time + tornMillis,
        backends: all.map((client) => backendAt(client, time + tornMillis)),
        locks: all.flatMap((client) => locksAt(client, time)),
      },
    ],
  });
}
