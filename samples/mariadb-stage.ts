import { setTimeout as sleep } from 'node:timers/promises';
import type { Connection } from 'mysql2/promise';
import type { ScratchMariadb } from './scratch-mariadb.js';
import { Actor } from './stage.js';

/** A database of its own on a MariaDB server, and the sessions opened in it. */
export class MariadbStage {
  private readonly actors: Actor<Connection>[] = [];

  private constructor(
    readonly server: ScratchMariadb,
    readonly database: string,
    readonly admin: Connection,
  ) {}

  static async open(server: ScratchMariadb, database: string): Promise<MariadbStage> {
    const admin = await server.connect();
    await admin.query(`CREATE DATABASE ${admin.escapeId(database)}; USE ${admin.escapeId(database)}`);
    return new MariadbStage(server, database, admin);
  }

  get uri(): string {
    return this.server.uri(this.database);
  }

  get uris(): string[] {
    return [this.uri];
  }

  async rows<Row>(sql: string): Promise<Row[]> {
    return (await this.admin.query(sql))[0] as Row[];
  }

  /** A session that has run these statements. */
  async session(...statements: string[]): Promise<Actor<Connection>> {
    const client = await this.server.connect({ database: this.database });
    const actor = new Actor(client, client.threadId, () => this.waits(client.threadId));
    this.actors.push(actor);
    return actor.run(...statements);
  }

  /** INNODB_TRX would stand still if it were asked this often. */
  async waits(id: number): Promise<boolean> {
    const [thread] = await this.rows<{ STATE: string }>(
      `SELECT STATE FROM information_schema.PROCESSLIST WHERE ID = ${id}`,
    );
    if (/^(Waiting for|User (lock|sleep))/.test(thread?.STATE ?? '')) return true;
    const [status] = await this.rows<{ Status: string }>('SHOW ENGINE INNODB STATUS');
    const transactions = status!.Status.slice(status!.Status.indexOf('LIST OF TRANSACTIONS'));
    return new RegExp(`^LOCK WAIT .*\nMariaDB thread id ${id},`, 'm').test(transactions);
  }

  /** Ends every session, so that the server can be used again. */
  async close(): Promise<void> {
    for (const { pid, client } of this.actors.toReversed()) {
      await this.admin.query(`KILL ${pid}`).catch(() => undefined);
      client.destroy();
    }
    const left = `SELECT 1 FROM information_schema.PROCESSLIST WHERE ID IN (${[0, ...this.actors.map(({ pid }) => pid)].join()})`;
    while ((await this.rows(left)).length > 0) await sleep(10);
    await this.admin.end();
  }
}
