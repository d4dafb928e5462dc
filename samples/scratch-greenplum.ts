import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type pg from 'pg';
import { InputError } from '../agent/errors.js';
import { hasServerPrograms } from './scratch-postgres.js';
import { freePort } from './scratch-directory.js';
import { ScratchServer, SUPERUSER } from './scratch.js';

export const UTILITY_MODE = '-c gp_session_role=utility';

export function findGreenplum(): string | undefined {
  const home = process.env.GPHOME;
  if (home && !hasServerPrograms(join(home, 'bin')))
    throw new InputError(`GPHOME is ${home}, which has no bin/initdb and bin/postgres`);
  return home ? join(home, 'bin') : undefined;
}

export const GREENPLUM_LOCK_WAITS = {
  sessionId: "current_setting('gp_session_id')",
  of: (id: string): string => `select 1 from pg_locks where not granted and mppsessionid = ${id}`,
};

const MIRROR_TIMEOUT_MILLIS = 30_000;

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
  readonly mirrors: Member[] = [];
  override readonly lockWaits = GREENPLUM_LOCK_WAITS;

  constructor(
    programs: string,
    private readonly settings: Record<string, string | number> = {},
    private readonly segmentCount = 3,
  ) {
    super(programs);
    this.env.LD_LIBRARY_PATH = join(programs, '..', 'lib');
    // The coordinator reaches executors on its own instance through libpq's default socket directory.
    this.env.PGHOST = this.directory;
    // The fault prober names no user.
    this.env.PGUSER = SUPERUSER;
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

  /** Gives every segment a mirror, since 6.24 crashes if only some have one, and returns once all are in sync. */
  async addMirrors(): Promise<void> {
    const segments = this.members.slice(1);
    for (const primary of segments) {
      const mirror = { ...primary, name: `mirror${primary.content}`, port: await freePort() };
      this.mirrors.push(mirror);
      await this.startMirror(primary, mirror);
    }
    const utility = await this.connect({ options: UTILITY_MODE });
    for (const mirror of this.mirrors) await this.list(utility, mirror, 'm');
    await utility.end();

    const client = await this.connect();
    const behind = "select 1 from gp_segment_configuration where content >= 0 and mode <> 's'";
    for (const deadline = Date.now() + MIRROR_TIMEOUT_MILLIS; (await client.query(behind)).rowCount;) {
      if (Date.now() > deadline) throw new Error('the mirrors did not come into sync');
      await client.query('select gp_request_fts_probe_scan()');
      await sleep(100);
    }
    await client.end();
  }

  private async startMirror(primary: Member, mirror: Member): Promise<void> {
    appendFileSync(
      join(this.directory, primary.name, 'pg_hba.conf'),
      `host replication ${SUPERUSER} 127.0.0.1/32 md5\n`,
    );
    primary.postmaster!.kill('SIGHUP');
    const data = join(this.directory, mirror.name);
    await this.complete('pg_basebackup', [
      ...['-d', this.uri('postgres', primary.port), '-D', data, '-R', '-c', 'fast', '-X', 'stream'],
      ...['--target-gp-dbid', String(this.idOf(mirror))],
    ]);
    this.configure(mirror.name, { port: mirror.port });
    // A mirror takes no connections, so there is nothing to wait for.
    mirror.postmaster = this.run('postgres', ['-D', data]);
  }

  private idOf(member: Member): number {
    return [...this.members, ...this.mirrors].indexOf(member) + 1;
  }

  /** A mirror starts out as down, and a fault probe brings it in. */
  private async list(client: pg.Client, member: Member, role: 'p' | 'm'): Promise<void> {
    const { content, name, host, address, port } = member;
    const status = role === 'p' ? 'u' : 'd';
    await client.query("select gp_add_segment($1::int2, $2::int2, $3, $3, 'n', $4, $5, $6, $7, $8)", [
      ...[this.idOf(member), content, role, status],
      ...[port, host, address, join(this.directory, name)],
    ]);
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
    for (const member of this.members) await this.list(client, member, 'p');
    await client.end();
    postmaster.kill('SIGINT');
    await once(postmaster, 'exit');
  }
}
