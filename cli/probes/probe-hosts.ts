import { agentFor } from '../../agent/engines/agents.js';
import { InputError } from '../../agent/errors.js';
import { Hosts } from '../../agent/host/hosts.js';
import { LOCAL_HOST, type ProbeHost } from '../../agent/probes/host.js';
import { agentPlan, type HostOptions } from '../../collector/watch/agent-plan.js';
import { warn } from '../io/process.js';

/** The agents that the options ask for, with those that only the server's name or catalog can give. */
export async function hostsFor(server: string | undefined, options: HostOptions): Promise<Hosts> {
  const plan = await agentPlan(options);
  const hosts = new Hosts(plan);
  if (plan?.discovers) {
    const agent = (await agentFor(server ?? ''))(hosts);
    await agent.look().finally(() => agent.close());
  }
  return hosts;
}

/** The hosts that a command traces or holds on. */
export async function probeHosts(
  server: string | undefined,
  options: HostOptions & { process?: number },
): Promise<ProbeHost[]> {
  if (!options.process) return (await hostsFor(server, options)).probeHosts(warn);
  // The same pid is another process on any other host.
  const plan = await agentPlan(options);
  if (plan && (plan.discovers || plan.hosts.length > 1))
    throw new InputError('--process goes with one --host');
  return [new Hosts(plan).agents[0]?.probes ?? LOCAL_HOST];
}
