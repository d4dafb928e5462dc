import { z } from 'zod';
import { TimeoutError, within } from '../errors.js';
import type { Inspecting, Address, Inspection } from '../host/inspection.js';
import { stackSchema, type Stack, type StackRequest } from '../host/stacks/stack-schema.js';
import { HOST_BUDGET_MILLIS } from '../host/stacks/take.js';
import { planReadingSchema } from '../observation/running-plan.js';
import { instanceSchema, parseWith } from '../observation/schema.js';
import type { Instance, PlanReading } from '../observation/types.js';
import type { PlanRequest } from '../engines/postgresql/plans/request-schema.js';
import type { ProbeHost } from '../probes/host.js';
import { Channel } from './channel.js';
import type { AgentCommand } from './command.js';
import { probeHostAt } from './probe-host.js';
import type { Call } from './protocol.js';
import { UNFIT } from './runtime.js';

/** A first look waits this long for agents to start. Later ones do not wait. */
const FIRST_START_MILLIS = 6000;
/** The first answer may need a binary's debug information. */
const [FIRST_ANSWER_MILLIS, ANSWER_MILLIS] = [5000, 2000];
/** An agent that is this late is taken for frozen or cut off, and started anew. */
const GIVE_UP_MILLIS = 5000;
/** Failed logins fill logs and can get a host banned, so the pause doubles. */
const [SHORTEST_PAUSE_MILLIS, LONGEST_PAUSE_MILLIS] = [1000, 30_000];

/** What shells, sudo, container runtimes, the dynamic linker and an old Node say. */
const NO_NODE =
  /\bnode\W{1,3} (command not found|not found|No such file|executable file not found|bad option|cannot execute|Permission denied|error while loading)|not found: node\b|GLIBC\S+ not found|Node v[\d.]+ is too old|no program node$/i;

/** The agent on another host. While it is slow or dead, questions fail at once, and it is restarted by itself. */
export class RemoteAgent implements Inspecting {
  readonly probes: ProbeHost;
  private channel: Channel;
  private readonly firstStart: Promise<void>;
  private lastFailure: string | undefined;
  private overdue: TimeoutError | undefined;
  private restartAt: number | undefined;
  private pauseMillis = SHORTEST_PAUSE_MILLIS;
  private hasInspected = false;
  private isClosed = false;

  constructor(
    readonly host: string,
    private readonly command: AgentCommand,
  ) {
    this.channel = new Channel(command);
    this.probes = probeHostAt(host, () => this.opened());
    this.firstStart = within(FIRST_START_MILLIS, this.channel.opened, 'no start').catch(() =>
      // Giving up would throw the transfer away, and so would every later run.
      this.channel.hasSentRuntime ? this.channel.opened : undefined,
    );
  }

  get fix(): string {
    const { words, wantsSource } = this.command;
    if (this.isUnfit)
      return 'install a Node 20 or later that is built for that host; docs/hosts.md says how for RHEL 7';
    if (this.lacksNode)
      return 'add --send-runtime, which sends our own Node, or put Node 20 or later on the PATH there';
    return `check that ${words[0]} gets there with no prompt${
      wantsSource ? '' : ', and that this version of waitgraph is installed'
    }; waitgraph keeps trying`;
  }

  get failure(): string | undefined {
    if (this.channel.isOpen) return this.overdue?.message;
    return this.lacksNode ? `the host has no usable Node (${this.startFailure})` : this.startFailure;
  }

  private get startFailure(): string {
    return this.channel.failure ?? this.lastFailure ?? 'it has not started yet';
  }

  private get lacksNode(): boolean {
    const { wantsSource, sendsRuntime } = this.command;
    return !this.channel.isOpen && wantsSource && !sendsRuntime && NO_NODE.test(this.startFailure);
  }

  private get isUnfit(): boolean {
    return this.channel.failure?.includes(UNFIT) ?? false;
  }

  started = (): Promise<void> => this.firstStart;

  /** For calls that may take as long as they need. */
  async opened(): Promise<Channel> {
    await this.channel.opened;
    if (!this.channel.isOpen) throw new Error(`the agent on ${this.host} cannot be used: ${this.failure}`);
    return this.channel;
  }

  async locate(addresses: Address[]): Promise<(string | null)[]> {
    const schema = z.array(z.string().max(200).nullable()).length(addresses.length);
    return parseWith(schema, await this.ask('locate', addresses, ANSWER_MILLIS), 'answer');
  }

  async inspect(named: string, sites: Inspection[]): Promise<void> {
    const request = {
      named,
      sites: sites.map((site) => ({ ...site, instance: withoutText(site.instance) })),
    };
    const millis = this.hasInspected ? ANSWER_MILLIS : FIRST_ANSWER_MILLIS;
    const answer = await this.ask('inspect', request, millis);
    const seen = parseWith(z.array(instanceSchema).length(sites.length), answer, 'answer');
    [this.hasInspected, this.pauseMillis] = [true, SHORTEST_PAUSE_MILLIS];
    for (const [index, { instance }] of sites.entries()) takeFacts(instance, seen[index]!);
  }

  /** It takes longer than a look may, and does not make the agent overdue. */
  async stacks(request: StackRequest): Promise<Stack[]> {
    const answer = (await this.opened()).ask('stacks', request);
    const schema = z.array(stackSchema).length(request.length);
    return parseWith(schema, await within(2 * HOST_BUDGET_MILLIS, answer, 'no answer'), 'answer');
  }

  async readPlan(request: PlanRequest): Promise<PlanReading> {
    return parseWith(planReadingSchema, await (await this.opened()).ask('plan', request), 'answer');
  }

  close(): void {
    this.isClosed = true;
    this.channel.fail('it was closed');
  }

  /** An answer that comes late is dropped, so that nothing stale is ever judged. */
  private async ask(call: Call, request: unknown, millis: number): Promise<unknown> {
    this.restartIfDue();
    if (this.failure !== undefined) throw new Error(this.failure);
    const { channel } = this;
    const answer = channel.ask(call, request);
    try {
      return await within(millis, answer, 'no answer');
    } catch (error) {
      if (error instanceof TimeoutError) {
        this.overdue = error;
        void within(GIVE_UP_MILLIS, answer, 'no answer')
          .catch(() => channel.fail(error.message))
          .finally(() => (this.overdue = undefined));
      }
      throw error;
    }
  }

  private restartIfDue(): void {
    if (this.channel.failure === undefined || this.isClosed || this.isUnfit) return;
    this.restartAt ??= performance.now() + this.pauseMillis;
    if (performance.now() < this.restartAt) return;
    [this.lastFailure, this.restartAt, this.hasInspected] = [this.channel.failure, undefined, false];
    this.pauseMillis = Math.min(2 * this.pauseMillis, LONGEST_PAUSE_MILLIS);
    this.channel = new Channel(this.command);
  }
}

/** A host needs no query's text and no lock's name. */
function withoutText(instance: Instance): Instance {
  const backends = instance.backends.map((one) => ({ ...one, query: null, foreignServers: undefined }));
  const unneeded = {
    replication: undefined,
    background: undefined,
    dependencies: undefined,
    settings: undefined,
  };
  return { ...instance, ...unneeded, backends, locks: [], prepared: [] };
}

/** An agent is believed only about what SQL cannot show. */
function takeFacts(instance: Instance, seen: Instance): void {
  if (!seen.postmaster) return;
  instance.postmaster = seen.postmaster;
  if (seen.phase) instance.phase = seen.phase;
  else delete instance.phase;
  if (seen.port) instance.port ??= seen.port;
  if (seen.peerLists) instance.peerLists = seen.peerLists;
  if (seen.blindSpots.length >= instance.blindSpots.length) instance.blindSpots = seen.blindSpots;
  if (instance.source === 'none')
    return void Object.assign(instance, { source: 'titles', backends: seen.backends });
  const facts = new Map(seen.backends.map((backend) => [backend.pid, backend]));
  for (const backend of instance.backends) {
    const { process, executor, hold } = facts.get(backend.pid) ?? {};
    Object.assign(backend, process && { process }, executor && { executor }, hold && { hold });
  }
}
