/** What the engines share whose catalog lists a cluster's other instances. */
import { existsSync } from 'node:fs';
import type { Endpoint } from '../../../connect/endpoint-schema.js';
import { isLoopback, isSocket } from '../../../connect/endpoint.js';
import { socketPath } from '../connect/target.js';

export const MEMBER_CONNECT_TIMEOUT_MILLIS = 2500;
export const MEMBER_LIST_LIFETIME_MILLIS = 5000;

/** Where we reach a member that the catalog of the server at `via` lists. */
export function memberEndpoint(via: Endpoint, address: string, port: number, sharesHost: boolean): Endpoint {
  // Peer authentication that let us into that server works on its neighbours' sockets only.
  const besideSocket = isSocket(via) && sharesHost && existsSync(socketPath(via.address, port));
  // The cluster's loopback is not ours when we reach it from elsewhere.
  const farLoopback = isLoopback(address) && !isSocket(via) && !isLoopback(via.address);
  return besideSocket || farLoopback ? { ...via, port } : { host: address, address, port };
}
