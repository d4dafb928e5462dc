import type { ChildProcess } from 'node:child_process';
import { existsSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import pg from 'pg';
import { findPostgres } from './scratch-postgres.js';
import { freePort } from './scratch-directory.js';
import { ScratchServer, SUPERUSER } from './scratch.js';

/** PostgreSQL's programs, if Citus is installed with them. */
export function findCitus(): string | undefined {
  const programs = findPostgres();
  if (!programs) return undefined;
  const home = dirname(programs);
  // Debian keeps extensions apart from the programs.
  const shares = [
    join(home, 'share'),
    join(home, 'share/postgresql'),
    join(home, '../../../share/postgresql', basename(home)),
  ];
  return shares.some((share) => existsSync(join(share, 'extension/citus.control'))) ? programs : undefined;
}

interface Member {
  name: string;
  port: number;
  postmaster?: ChildProcess;
}

/** A coordinator and two workers, on loopback. */
export class ScratchCitus extends ScratchServer {
  /** The coordinator first. */
  readonly members: Member[] = [];
  override readonly lockWaits = {
    sessionId: 'citus_backend_gpid()',
    of: (id: string): string =>
      `select from citus_internal.global_blocked_processes() where waiting_global_pid = ${id}`,
  };

  constructor(
    programs: string,
    private readonly settings: Record<string, string | number> = {},
  ) {
    super(programs);
    // For the connections between the nodes.
    Object.assign(this.env, { PGHOST: '127.0.0.1', PGUSER: SUPERUSER, PGPASSWORD: this.password });
  }

  async start(): Promise<void> {
    for (const name of ['coordinator', 'worker1', 'worker2'])
      this.members.push({ name, port: await freePort() });
    this.port = this.members[0]!.port;
    await Promise.all(this.members.map((member) => this.create(member)));
  }

  /** Makes a cluster of a database that the coordinator has. */
  async distribute(database: string): Promise<void> {
    await Promise.all(
      this.members.map(async ({ port }) => {
        if (port !== this.port)
          await this.ask(port, 'postgres', `create database ${pg.escapeIdentifier(database)}`);
        await this.ask(port, database, 'create extension citus');
      }),
    );
    for (const { port } of this.members) {
      const add = port === this.port ? 'citus_set_coordinator_host' : 'citus_add_node';
      await this.ask(this.port, database, `select ${add}('127.0.0.1', ${port})`);
    }
  }

  private async ask(port: number, database: string, sql: string): Promise<void> {
    const client = await this.connect({ port, database });
    await client.query(sql).finally(() => client.end());
  }

  private async create(member: Member): Promise<void> {
    await this.initialise(member.name, ['-A', 'scram-sha-256'], {
      port: member.port,
      shared_buffers: '32MB',
      autovacuum: 'off',
      jit: 'off',
      shared_preload_libraries: 'citus',
      // Otherwise Citus reports to its makers.
      'citus.enable_statistics_collection': 'off',
      'citus.node_conninfo': 'sslmode=disable',
      'citus.local_hostname': '127.0.0.1',
      'citus.shard_count': 4,
      // A staged deadlock then stays in place.
      'citus.distributed_deadlock_detection_factor': -1,
      ...this.settings,
    });
    member.postmaster = await this.launch(member.name, [], { port: member.port });
  }
}
