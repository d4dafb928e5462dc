import type { Address, Inspection } from './inspection-schema.js';
import { findLocalServer, postmasterOf } from './proc/postmaster.js';

export type * from './inspection-schema.js';

/** What a connection showed, and when by `performance.now()`. */
export type ObservedInstance = Pick<Inspection, 'instance' | 'address'> & { readAt?: number };

/** The side of a host that adds what only it can see. */
export interface Inspecting {
  /** For each address: this machine's id if the server is here, or null. */
  locate(addresses: Address[]): Promise<(string | null)[]>;
  /** Fills in the sites of one named server. Those that are not on this host get no `postmaster`. */
  inspect(named: string, sites: Inspection[]): Promise<void>;
}

export async function postmasterAt(address: Address): Promise<number | undefined> {
  if ('endpoint' in address) return (await findLocalServer(address.endpoint))?.postmaster.pid;
  return postmasterOf(address.backend);
}
