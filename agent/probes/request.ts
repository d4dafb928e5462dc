/** The requests' types without their schemas, so that only a remote request loads zod. */
import type { Armed, Filter } from './request-schema.js';

export type * from './request-schema.js';

export interface TraceListener<Event> {
  armed(armed: Armed): void;
  /** Batches come in order of time, ten a second at most. */
  events(events: Event[]): void;
}

export const namesLocks = ({ objects, types, modes }: Filter): boolean => Boolean(objects ?? types ?? modes);
export const namesProcesses = ({ pids, sessions, applications }: Filter): boolean =>
  Boolean(pids ?? sessions ?? applications);
