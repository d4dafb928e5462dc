/** The names that a look gives to the states of MariaDB's threads, and that the rules read. */
import type { WaitEvent } from '../../observation/types.js';

export const SEMI_SYNC: WaitEvent = { type: 'IPC', name: 'semi-sync ACK' };
export const COMMITTING: WaitEvent = { type: 'IO', name: 'commit' };
export const ROLLING_BACK: WaitEvent = { type: 'IO', name: 'rollback' };
export const APPLIER = 'replica applier';
