import type { Agent } from '../agent.js';
import { resolveTarget } from './postgresql/connect/target.js';
import type { Hosts } from '../host/hosts.js';
import { MariadbAgent } from './mariadb/agent.js';
import { isMariadbUri, resolveTarget as resolveMariadb } from './mariadb/target.js';
import { PostgresqlAgent } from './postgresql/agent.js';

/** Reads what the user typed, or throws InputError. The hosts come second, because making them starts programs. */
export function agentFor(given: string, env?: NodeJS.ProcessEnv): (hosts: Hosts) => Agent {
  if (isMariadbUri(given)) {
    const target = resolveMariadb(given, env);
    return (hosts) => new MariadbAgent(given, target, hosts);
  }
  const target = resolveTarget(given, env);
  return (hosts) => new PostgresqlAgent(given, target, hosts);
}
