import { FIRST_USER_OID } from '../../agent/engines/postgresql/sql/views.js';
import { lockObjectOf } from '../../agent/engines/postgresql/sql/lock-object.js';
import type { ProbeEvent } from '../../agent/probes/event.js';

/** A filter that drops the locks on system catalogs, which every statement takes. One that is waited for stays, from its wait on. */
export function withoutCatalogs(): (event: ProbeEvent) => boolean {
  const awaited = new Set<string>();
  return (event) => {
    if (!('key' in event) || !event.tag) return true;
    if ((lockObjectOf({ ...event, tag: event.tag }).ids.relation ?? Infinity) >= FIRST_USER_OID) return true;
    const key = `${event.server} ${event.pid} ${event.tag} ${event.mode}`;
    if (event.event === 'wait') awaited.add(key);
    return event.event === 'release' || event.event === 'cancel' ? awaited.delete(key) : awaited.has(key);
  };
}
