import { GREENPLUM_SAMPLES } from './greenplum-hangs.js';
import { POSTGRES_SAMPLES } from './postgres-locks.js';
import type { Sample } from './stage.js';

export const SAMPLES: Sample[] = [...POSTGRES_SAMPLES, ...GREENPLUM_SAMPLES];
