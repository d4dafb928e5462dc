import type { Backend, Instance } from '../../agent/observation/types.js';

/** A role that may not see a process's type still sees that only sessions have both a user and a database. */
export const takesSlot = ({ type, user, database }: Backend): boolean =>
  type === null ? user !== null && database !== null : type === 'client backend';

/** How many more ordinary roles may connect, with our own connection counted. Undefined if the limit is not known. */
export const freeSlotsOf = ({ connectionSlots, backends }: Instance): number | undefined =>
  connectionSlots && Math.max(0, connectionSlots - backends.filter(takesSlot).length - 1);
