import type { Endpoint } from '../connect/target.js';
import type { Instance } from '../observation/types.js';
import { findLocalServer, postmasterOf, type OwnBackend } from './proc/postmaster.js';

/** How a host tells whether a server runs on it: by our own backend there, or else by the socket that it listens on. */
export type Address = { backend: OwnBackend } | { endpoint: Endpoint };

/** What SQL showed of one instance, for its host to add to. */
export interface Site {
  address: Address;
  instance: Instance;
  /** The pids that hold or want a lock. */
  lockers: number[];
}

/** The side of a host that adds what only it can see. */
export interface Inspecting {
  /** For each address: this machine's id if the server is here, or null. */
  locate(addresses: Address[]): Promise<(string | null)[]>;
  /** Fills in the sites of one named server. Those that are not on this host get no `postmaster`. */
  inspect(named: string, sites: Site[]): Promise<void>;
}

export async function postmasterAt(address: Address): Promise<number | undefined> {
  if ('endpoint' in address) return (await findLocalServer(address.endpoint))?.postmaster.pid;
  return postmasterOf(address.backend);
}
