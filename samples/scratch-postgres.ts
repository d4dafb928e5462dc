import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { InputError } from '../agent/errors.js';
import { freePort } from './scratch-directory.js';
import { ScratchServer, SUPERUSER } from './scratch.js';

export const hasServerPrograms = (directory: string): boolean =>
  ['initdb', 'postgres'].every((name) => existsSync(join(directory, name)));

/** The directory of PostgreSQL's server programs: the one that the user named, the newest packaged one, or the PATH's. */
export function findPostgres(): string | undefined {
  const named = process.env.WAITGRAPH_PG_BIN;
  if (named === 'none') return undefined;
  if (named && !hasServerPrograms(named))
    throw new InputError(`WAITGRAPH_PG_BIN is ${named}, which has no initdb and postgres`);
  const versions = (parent: string, prefix: string): string[] =>
    (existsSync(parent) ? readdirSync(parent) : [])
      .filter((name) => name.startsWith(prefix) && Number(name.slice(prefix.length)) >= 13)
      .sort()
      .reverse()
      .map((name) => join(parent, name, 'bin'));
  // greenplum_path.sh puts Greenplum's programs of the same names on the PATH.
  const onPath = (process.env.PATH ?? '')
    .split(delimiter)
    .filter((directory) => !process.env.GPHOME || !directory.startsWith(process.env.GPHOME));
  return (
    named ||
    [...versions('/usr/lib/postgresql', ''), ...versions('/usr', 'pgsql-'), ...onPath].find(hasServerPrograms)
  );
}

export function neededPostgres(): string {
  const programs = findPostgres();
  if (programs) return programs;
  throw new Error('no PostgreSQL server program was found; to get one: sudo apt-get install postgresql');
}

export class ScratchPostgres extends ScratchServer {
  postmaster: ChildProcess | undefined;

  constructor(
    programs: string,
    private readonly settings: Record<string, string | number> = {},
  ) {
    super(programs);
    // The connections that it opens itself, as dblink does, then need no password in their text.
    Object.assign(this.env, { PGHOST: '127.0.0.1', PGUSER: SUPERUSER, PGPASSWORD: this.password });
  }

  async start(): Promise<void> {
    this.port = await freePort();
    const settings = {
      port: this.port,
      shared_buffers: '32MB',
      max_prepared_transactions: 10,
      autovacuum: 'off',
      jit: 'off',
      ...this.settings,
    };
    // Otherwise they would go to whatever server has the default port.
    this.env.PGPORT = String(this.port);
    await this.initialise('data', ['-A', 'scram-sha-256'], settings);
    await this.resume();
  }

  /** Starts as a streaming standby of `primary`, whose password it then has. */
  async follow(primary: ScratchServer): Promise<void> {
    this.port = await freePort();
    this.password = primary.password;
    const source = ['-d', `${primary.uri()}&application_name=standby`];
    await this.complete('pg_basebackup', [
      ...source,
      '-D',
      join(this.directory, 'data'),
      '-R',
      '-N',
      '-c',
      'fast',
    ]);
    this.configure('data', { port: this.port, ...this.settings });
    await this.resume();
  }

  async shutDown(): Promise<void> {
    this.postmaster!.kill('SIGINT');
    await once(this.postmaster!, 'exit');
  }

  async resume(): Promise<void> {
    this.postmaster = await this.launch('data', [], {});
  }
}
