import type { Backend } from '../../observation/types.js';

/** In a global pid, the id of a coordinator that is not in its own list of nodes. */
export const UNLISTED_NODE = 99_999_999;

/** A global pid is the node's id, and then the pid in ten digits. */
const INTERNAL_NAME = /^citus_(?:internal|rebalancer|run_command) gpid=(\d{1,9})(\d{10})\b/;

/** For one of Citus's internal connections: the backend that it works for. Every role can see this. */
export function originOf({ application }: Backend): { node: number; pid: number } | undefined {
  const match = application ? INTERNAL_NAME.exec(application) : null;
  return match ? { node: Number(match[1]), pid: Number(match[2]) } : undefined;
}
