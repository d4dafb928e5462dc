import type { Agent } from '../agent.js';
import { resolveTarget } from './postgresql/connect/target.js';
import type { Hosts } from '../host/hosts.js';
import { isMariadbUri } from './mariadb/uri.js';
import { PostgresqlAgent } from './postgresql/agent.js';

/** Reads what the user typed, or throws InputError. The hosts come second, because making them starts programs. */
export async function agentFor(given: string, env?: NodeJS.ProcessEnv): Promise<(hosts: Hosts) => Agent> {
  if (isMariadbUri(given)) return (await import('./mariadb/agent.js')).agentFor(given, env);
  const target = resolveTarget(given, env);
  return (hosts) => new PostgresqlAgent(given, target, hosts);
}
