import type { ChildProcess } from 'node:child_process';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { Scratch } from './scratch-directory.js';

export const SUPERUSER = 'postgres';

/** SQL for a session's own id, and for a row if that session waits for a lock on any of the server's instances. */
export const POSTGRES_LOCK_WAITS = {
  sessionId: 'pg_backend_pid()',
  of: (id: string): string => `select from pg_locks where not granted and pid = ${id}`,
};

/** A throw-away server that speaks PostgreSQL's protocol. */
export abstract class ScratchServer extends Scratch {
  readonly lockWaits = POSTGRES_LOCK_WAITS;

  uri(database = 'postgres', port = this.port): string {
    return `postgresql://${SUPERUSER}:${this.password}@127.0.0.1:${port}/${encodeURIComponent(database)}?sslmode=disable`;
  }

  async connect(config: pg.ClientConfig = {}): Promise<pg.Client> {
    const client = new pg.Client({
      ...{
        host: '127.0.0.1',
        port: this.port,
        user: SUPERUSER,
        password: this.password,
        database: 'postgres',
        ssl: false,
      },
      // Without options of its own, pg would take the user's PGOPTIONS.
      options: '-c statement_timeout=0',
      ...config,
    });
    client.on('error', () => undefined);
    await client.connect();
    return client;
  }

  protected async initialise(
    name: string,
    flags: string[],
    settings: Record<string, string | number>,
  ): Promise<void> {
    const data = join(this.directory, name);
    const password = `--pwfile=${join(this.directory, 'password')}`;
    await this.complete('initdb', ['-D', data, '-U', SUPERUSER, password, '-E', 'UTF8', '-N', ...flags]);
    this.configure(name, settings);
  }

  protected configure(name: string, settings: Record<string, string | number>): void {
    const all = {
      listen_addresses: '127.0.0.1',
      unix_socket_directories: this.directory,
      fsync: 'off',
      ...settings,
    };
    const lines = Object.entries(all).map(
      ([key, value]) => `${key} = '${String(value).replaceAll("'", "''")}'\n`,
    );
    appendFileSync(join(this.directory, name, 'postgresql.conf'), lines.join(''));
  }

  /** Starts a postmaster, and waits until it takes connections. */
  protected launch(name: string, flags: string[], config: pg.ClientConfig): Promise<ChildProcess> {
    return this.whenReady(this.run('postgres', ['-D', join(this.directory, name), ...flags]), config);
  }

  protected whenReady(server: ChildProcess, config: pg.ClientConfig): Promise<ChildProcess> {
    return this.untilAnswers(server, () => this.connect(config));
  }
}
