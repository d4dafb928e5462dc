import { CITUS_SAMPLES } from './citus-hangs.js';
import { GREENPLUM_SAMPLES } from './greenplum-hangs.js';
import { HELD_REFRESH } from './holds.js';
import { MARIADB_SAMPLES } from './mariadb-hangs.js';
import { MariadbStage } from './mariadb-stage.js';
import { POOL_SAMPLES } from './pools.js';
import { HOT_ROW } from './postgres-load.js';
import { POSTGRES_SAMPLES } from './postgres-locks.js';
import { UNSEEN_SAMPLES } from './postgres-unseen.js';
import { EXTERNAL_DEADLOCK, HUNG_SHUTDOWN, PROGRAM_SAMPLES } from './programs.js';
import { findCitus, ScratchCitus } from './scratch-citus.js';
import { findGreenplum, ScratchGreenplum } from './scratch-greenplum.js';
import type { Scratch } from './scratch-directory.js';
import { findMariadb, ScratchMariadb } from './scratch-mariadb.js';
import { findPostgres, ScratchPostgres } from './scratch-postgres.js';
import type { ScratchServer } from './scratch.js';
import { Stage, type Sample } from './stage.js';

const ON_POSTGRES: Sample[] = [
  ...UNSEEN_SAMPLES,
  ...POSTGRES_SAMPLES,
  ...PROGRAM_SAMPLES,
  HUNG_SHUTDOWN,
  HOT_ROW,
  ...POOL_SAMPLES,
  HELD_REFRESH,
  ...GREENPLUM_SAMPLES,
  EXTERNAL_DEADLOCK,
  ...CITUS_SAMPLES,
];

export type AnySample = Omit<Sample, 'stage'>;

export const SAMPLES: AnySample[] = [...ON_POSTGRES, ...MARIADB_SAMPLES];

/** Not started yet. Undefined if the sample's engine is not installed. */
export function scratchServerFor({ engine }: Sample): ScratchServer | undefined {
  if (engine === 'Citus') {
    const programs = findCitus();
    return programs === undefined ? undefined : new ScratchCitus(programs);
  }
  const programs = engine === 'Greenplum' ? findGreenplum() : findPostgres();
  if (!programs) return undefined;
  return engine === 'Greenplum' ? new ScratchGreenplum(programs) : new ScratchPostgres(programs);
}

export interface Staging {
  server: Scratch;
  /** Starts the server, and leaves the hang in place. */
  play(): Promise<{ stage: { uri: string; uris: string[] }; actors: Awaited<ReturnType<Sample['stage']>> }>;
}

function staging<Server extends Scratch, Place extends { uri: string; uris: string[] }>(
  server: Server,
  open: (server: Server) => Promise<Place>,
  sample: Sample<Place>,
): Staging {
  async function play(): ReturnType<Staging['play']> {
    await server.start();
    const stage = await open(server);
    return { stage, actors: await sample.stage(stage) };
  }
  return { server, play };
}

/** Undefined if the sample's engine is not installed. */
export function stagingOf({ name }: AnySample): Staging | undefined {
  const onMariadb = MARIADB_SAMPLES.find((sample) => sample.name === name);
  if (onMariadb) {
    const programs = findMariadb();
    return programs
      ? staging(new ScratchMariadb(programs), (server) => MariadbStage.open(server, 'demo'), onMariadb)
      : undefined;
  }
  const sample = ON_POSTGRES.find((each) => each.name === name)!;
  const server = scratchServerFor(sample);
  return server && staging(server, (started) => Stage.open(started, 'demo'), sample);
}
