import { CITUS_SAMPLES } from './citus-hangs.js';
import { GREENPLUM_SAMPLES } from './greenplum-hangs.js';
import { HELD_REFRESH } from './holds.js';
import { POOL_SAMPLES } from './pools.js';
import { HOT_ROW } from './postgres-load.js';
import { POSTGRES_SAMPLES } from './postgres-locks.js';
import { UNSEEN_SAMPLES } from './postgres-unseen.js';
import { EXTERNAL_DEADLOCK, HUNG_SHUTDOWN, PROGRAM_SAMPLES } from './programs.js';
import { findCitus, ScratchCitus } from './scratch-citus.js';
import { findGreenplum, ScratchGreenplum } from './scratch-greenplum.js';
import { findPostgres, ScratchPostgres } from './scratch-postgres.js';
import type { ScratchServer } from './scratch.js';
import type { Sample } from './stage.js';

export const SAMPLES: Sample[] = [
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
