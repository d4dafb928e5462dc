import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { InputError } from '../agent/errors.js';
import { hasServerPrograms } from './scratch-postgres.js';
import { freePort, ScratchServer } from './scratch.js';

export const UTILITY_MODE = '-c gp_session_role=utility';

export function findGreenplum(): string | undefined {
  const home = process.env.GPHOME;
  if (home && !hasServerPrograms(join(home, 'bin')))
    throw new InputError(`GPHOME is ${home}, which has no bin/initdb and bin/postgres`);
  return home ? join(home, 'bin') : undefined;
}

interface Member {
  content: number;
  name: string;
  host: string;
  address: string;
  port: number;
  postmaster?: ChildProcess;
}

/** A Greenplum 6 cluster on loopback, made without the cluster tools, which need Python 2 and ssh. */
export class ScratchGreenplum extends ScratchServer {
  /** The coordinator first. */
  readonly members: Member[] = [];

  constructor(
    programs: string,
    private readonly settings: Record<string, string | number> = {},
    private readonly segmentCount = 3,
  ) {
    super(programs);
    this.env.LD_LIBRARY_PATH = join(programs, '..', 'lib');
    // The coordinator reaches executors on its own instance through libpq's default socket directory.
    this.env.PGHOST = this.directory;
  }

  async start(): Promise<void> {
    for (let content = -1; content < this.segmentCount; content++) {
      this.members.push({
        content,
        name: content < 0 ? 'coordinator' : `seg${content}`,
        host: 'localhost',
        address: '127.0.0.1',
        port: await freePort(),
      });
    }
    const [coordinator, ...segments] = this.members as [Member, ...Member[]];
    this.port = coordinator.port;
    await Promise.all(this.members.map((member) => this.create(member)));
    await this.register(coordinator);
    await Promise.all(segments.map((segment) => this.launchMember(segment, [])));
    coordinator.postmaster = await this.launch(coordinator.name, ['-E'], {});
  }

  private async create({ content, name, port }: Member): Promise<void> {
    await this.initialise(name, ['-A', 'md5', '--shared_buffers=32MB', '--max_connections=150'], {
      port,
      gp_contentid: content,
      gp_interconnect_address_type: 'unicast',
      max_prepared_transactions: 150,
      ...this.settings,
    });
    appendFileSync(join(this.directory, name, 'internal.auto.conf'), `gp_dbid = ${content + 2}\n`);
  }

  private async launchMember(member: Member, flags: string[]): Promise<ChildProcess> {
    return (member.postmaster = await this.launch(member.name, flags, {
      port: member.port,
      options: UTILITY_MODE,
    }));
  }

  private async register(coordinator: Member): Promise<void> {
    const postmaster = await this.launchMember(coordinator, ['-c', 'gp_role=utility']);
    const client = await this.connect({ options: UTILITY_MODE });
    for (const { content, name, host, address, port } of this.members) {
      await client.query("select gp_add_segment($1::int2, $2::int2, 'p', 'p', 'n', 'u', $3, $4, $5, $6)", [
        content + 2,
        content,
        port,
        host,
        address,
        join(this.directory, name),
      ]);
    }
    await client.end();
    postmaster.kill('SIGINT');
    await once(postmaster, 'exit');
  }
}
