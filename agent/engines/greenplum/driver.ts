import type { BlindSpot, Engine } from '../../observation/types.js';
import { readSql, type SqlFacts } from '../postgresql/sql/reading.js';
import type { EngineDriver } from '../postgresql/family/driver.js';
import type { Adapter } from './adapter.js';
import { cloudberry } from './cloudberry.js';
import { Cluster } from './cluster.js';
import { ExecutorReader } from './executors.js';
import { greenplum6 } from './greenplum6.js';
import { greenplum7 } from './greenplum7.js';
import { GREENPLUM_PROFILES } from './profiles.js';
import { announcesGreenplum, COORDINATOR, dispatchingSession, recogniseGreenplum } from './session.js';

const ADAPTERS: Partial<Record<Engine['family'], Adapter>> = { greenplum6, greenplum7, cloudberry };

const OTHER_HOST: BlindSpot = {
  what: 'motion, shared-scan and dispatch waits cannot be seen: the processes are on another host',
  fix: "add --ssh, to start an agent there as root or as the server's user",
  lacks: 'processes',
};

export const GREENPLUM_DRIVER: EngineDriver<SqlFacts> = {
  name: 'Greenplum',
  families: ['greenplum6', 'greenplum7', 'cloudberry'],
  isCluster: true,
  recognise: recogniseGreenplum,
  needsLimitsAtStartUp: announcesGreenplum,
  sessionForLocking: dispatchingSession,
  read: readSql,
  watch: (target, named, { engine, settings }) =>
    new Cluster(target, named, engine, Number(settings.get('gp_contentid') ?? COORDINATOR)),
  host: {
    unseen: OTHER_HOST,
    memoryReader({ cluster, engine }) {
      const adapter = engine && ADAPTERS[engine.family];
      return cluster && adapter ? new ExecutorReader(adapter) : undefined;
    },
    plans: async () => (await import('./running-plan.js')).GREENPLUM_PLANS,
    // A segment's only client is its coordinator.
    isInternal: ({ segment }) => (segment ?? COORDINATOR) !== COORDINATOR,
    mattersWhileIdle: ({ session }) => session !== null,
    // A backend's sockets mostly lead to its executors, and its memory has said whether these do.
    mayAwaitOwnProcesses: ({ session, executor }) => session !== null && executor?.memory?.wait !== null,
  },
  probes: {
    profiles: GREENPLUM_PROFILES,
    profileName: ({ family }) => family.replace(/\d/, '-$&'),
    lockColumns: ([one, two, three], family) => ({
      // The view shows the low half, which Cloudberry keeps second.
      'distributed xid': { transactionid: String(family === 'cloudberry' ? two : one) },
      'append-only segment file': { database: one, relation: two, classid: three },
      'resource queue': { objid: one },
      warehouse: { objid: one },
    }),
    sessions: {
      coordinator: COORDINATOR,
      sessionVariable: 'gp_session_id',
      sliceVariable: 'currentSliceId',
      // After the dbid.
      segmentField: { variable: 'GpIdentity', offset: 4 },
      dispatchFunction: 'cdbdisp_makeDispatcherState',
    },
  },
};
