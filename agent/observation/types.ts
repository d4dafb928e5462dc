/** The observations' types without their schemas, so that a live look does not load zod. */
import type { Backend, Instance, LockGroup, Look } from './schema.js';

export type * from './background.js';
export type * from './catalog-facts.js';
export type * from './cluster-facts.js';
export type * from './running-plan.js';
export type * from './schema.js';
export type * from './trace.js';

/** A primary and its standbys have one identifier, but it is not known in every look. */
export const mayBeOneSystem = (one: Instance, other: Instance): boolean =>
  !one.systemId || !other.systemId || one.systemId === other.systemId;

/** The application name of a connection through which waitgraph watches. */
export const OWN_APPLICATION = 'waitgraph';

export function bareBackend(pid: number): Backend {
  return {
    pid,
    type: null,
    database: null,
    user: null,
    application: null,
    client: null,
    state: null,
    query: null,
    waitEvent: null,
    startedAt: null,
    transactionStartedAt: null,
    queryStartedAt: null,
    stateChangedAt: null,
    hasTransactionId: false,
    leaderPid: null,
    session: null,
    resourceGroup: null,
  };
}

/** A server with nothing seen in it. */
export function bareInstance(server: string, host: string): Instance {
  return {
    server,
    host,
    cluster: null,
    segment: null,
    source: 'none',
    failure: null,
    identity: null,
    clock: Date.now(),
    engine: null,
    backends: [],
    locks: [],
    prepared: [],
    blockers: {},
    blindSpots: [],
  };
}

/** `200,000 advisory locks`. */
export const describeGroup = ({ count, type }: LockGroup): string =>
  `${String(count).replace(/\B(?=(\d{3})+$)/g, ',')} ${type} lock${count === 1 ? '' : 's'}`;

export const isIdle = ({ state }: Backend): boolean =>
  state !== 'active' && state !== null && state.startsWith('idle');

/** The engine itself has said who waits for whom and for how long, so it needs no second look. It lists only those sessions. */
export const isTraced = ({ instances }: Pick<Look, 'instances'>): boolean =>
  instances.some(({ source }) => source === 'trace');

export const isStopped = (process: { state: string } | undefined): boolean =>
  process?.state === 'T' || process?.state === 't';

export const isUninterruptible = (process: { state: string } | undefined): boolean => process?.state === 'D';

/** The pid to read under /proc, or to give to `kill`. */
export const hostPidOf = ({ pid, process }: Backend): number => process?.hostPid ?? pid;

export const isSeenFromOutside = ({ postmaster }: Instance): boolean =>
  postmaster?.container === 'from outside';

export type ContainerView = NonNullable<Instance['postmaster']>['container'];

/** Where a shell has the pids that we print, to follow a verb. Empty for a server that is in no container. */
export const shellPlaceOf = (view: ContainerView): string =>
  view === undefined
    ? ''
    : view === 'from inside'
      ? ' inside its container'
      : ' on its node, outside the container';
