import type { ChildProcess } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import type { Connection, ConnectionOptions } from 'mysql2/promise';
import { InputError } from '../agent/errors.js';
import { freePort, Scratch } from './scratch-directory.js';

/** The directory of `mariadbd`: the one that the user named, the PATH's, or Debian's. */
export function findMariadb(): string | undefined {
  const named = process.env.WAITGRAPH_MARIADB_BIN;
  const hasProgram = (directory: string): boolean => existsSync(join(directory, 'mariadbd'));
  if (named === 'none') return undefined;
  if (named && !hasProgram(named))
    throw new InputError(`WAITGRAPH_MARIADB_BIN is ${named}, which has no mariadbd`);
  return named || [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'].find(hasProgram);
}

export class ScratchMariadb extends Scratch {
  readonly socket = join(this.directory, 'socket');
  process: ChildProcess | undefined;

  constructor(
    programs: string,
    private readonly settings: Record<string, string | number> = {},
  ) {
    super(programs);
  }

  uri(database = ''): string {
    return `mariadb://root:${this.password}@127.0.0.1:${this.port}/${encodeURIComponent(database)}`;
  }

  async connect(options: ConnectionOptions = {}): Promise<Connection> {
    const { default: mysql } = await import('mysql2/promise');
    const { port, password } = this;
    const client = await mysql.createConnection({
      host: '127.0.0.1',
      port,
      user: 'root',
      password,
      multipleStatements: true,
      ...options,
    });
    return client.on('error', () => undefined);
  }

  async start(): Promise<void> {
    this.port = await freePort();
    await this.install();
    const login = `JSON_SET(priv, '$.plugin', 'mysql_native_password', '$.authentication_string', PASSWORD('${this.password}'))`;
    const statements = [
      `UPDATE mysql.global_priv SET priv = ${login} WHERE user = 'root';`,
      'FLUSH PRIVILEGES;',
    ];
    writeFileSync(join(this.directory, 'start.sql'), statements.map((sql) => `${sql}\n`).join(''));
    await this.resume({ 'init-file': join(this.directory, 'start.sql') });
  }

  async resume(more: Record<string, string> = {}): Promise<void> {
    const { port, socket } = this;
    const flags = this.flags({
      port,
      socket,
      'bind-address': '127.0.0.1',
      'skip-name-resolve': 1,
      ...this.settings,
      ...more,
    });
    this.process = await this.untilAnswers(this.run('mariadbd', flags), () => this.connect());
  }

  protected install(): Promise<void> {
    const flags = [...this.flags({ 'auth-root-authentication-method': 'normal' }), '--skip-test-db'];
    return this.complete(join(dirname(this.programs), 'bin', 'mariadb-install-db'), flags);
  }

  private flags(settings: Record<string, string | number>): string[] {
    const all = {
      basedir: dirname(this.programs),
      datadir: join(this.directory, 'data'),
      tmpdir: this.directory,
      'innodb-log-file-size': '8M',
      'innodb-buffer-pool-size': '32M',
      'innodb-flush-log-at-trx-commit': 0,
      ...settings,
    };
    return ['--no-defaults', ...Object.entries(all).map(([name, value]) => `--${name}=${value}`)];
  }
}
