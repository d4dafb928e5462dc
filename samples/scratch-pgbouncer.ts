import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import pg from 'pg';
import { InputError } from '../agent/errors.js';
import { freePort } from './scratch-directory.js';
import { ScratchServer, SUPERUSER } from './scratch.js';

export const CONSOLE = 'pgbouncer';
/** May read the console, and do nothing else. */
const STATS_USER = 'monitor';

/** The lines of pgbouncer.ini, by section. */
export type PoolerSettings = Partial<
  Record<'databases' | 'users' | 'pgbouncer', Record<string, string | number>>
>;

/** The directory of the pgbouncer program: the one that the user named, the PATH's, or Debian's. */
export function findPgBouncer(): string | undefined {
  const named = process.env.WAITGRAPH_PGBOUNCER_BIN;
  const hasProgram = (directory: string): boolean => existsSync(join(directory, 'pgbouncer'));
  if (named && !hasProgram(named))
    throw new InputError(`WAITGRAPH_PGBOUNCER_BIN is ${named}, which has no pgbouncer`);
  return named || [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'].find(hasProgram);
}

/** A PgBouncer in front of a scratch server, whose password it shares. Every database is that server's. */
export class ScratchPgBouncer extends ScratchServer {
  process: ChildProcess | undefined;

  constructor(
    programs: string,
    private readonly behind: ScratchServer,
    private readonly settings: PoolerSettings = {},
  ) {
    super(programs);
    this.password = behind.password;
  }

  get consoleUri(): string {
    return this.uri(CONSOLE).replace(`//${SUPERUSER}:`, `//${STATS_USER}:`);
  }

  async start(): Promise<void> {
    this.port = await freePort();
    const users = [SUPERUSER, STATS_USER].map((user) => `"${user}" "${this.password}"\n`);
    writeFileSync(join(this.directory, 'users'), users.join(''));
    const sections = {
      databases: { '*': `host=127.0.0.1 port=${this.behind.port}`, ...this.settings.databases },
      users: this.settings.users ?? {},
      pgbouncer: {
        listen_addr: '127.0.0.1',
        listen_port: this.port,
        unix_socket_dir: this.directory,
        auth_type: 'md5',
        auth_file: 'users',
        admin_users: SUPERUSER,
        stats_users: STATS_USER,
        ignore_startup_parameters: 'options',
        pool_mode: 'transaction',
        default_pool_size: 2,
        ...this.settings.pgbouncer,
      },
    };
    const lines = Object.entries(sections).flatMap(([name, entries]) => [
      `[${name}]\n`,
      ...Object.entries(entries).map(([key, value]) => `${key} = ${value}\n`),
    ]);
    writeFileSync(join(this.directory, 'pgbouncer.ini'), lines.join(''));
    await this.resume();
  }

  /** Runs one command on the console, as its administrator. */
  async command<Row extends object>(text: string): Promise<Row[]> {
    const client = await this.connect({ database: CONSOLE });
    try {
      return (await client.query<Row & pg.QueryResultRow>(text)).rows;
    } finally {
      await client.end();
    }
  }

  async shutDown(): Promise<void> {
    this.process!.kill('SIGQUIT');
    await once(this.process!, 'exit');
  }

  async resume(): Promise<void> {
    this.process = await this.whenReady(this.run('pgbouncer', ['pgbouncer.ini']), { database: CONSOLE });
  }
}
