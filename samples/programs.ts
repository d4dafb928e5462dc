import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { sample } from './postgres-locks.js';
import type { ScratchPostgres } from './scratch-postgres.js';
import { SUPERUSER } from './scratch.js';
import type { Sample, Stage } from './stage.js';

/** A shell command that runs this SQL on the stage's own server. */
export const psqlCommand = ({ server, database }: Stage, sql: string): string =>
  `${join(server.programs, 'psql')} -XAt -h 127.0.0.1 -p ${server.port} -U ${SUPERUSER} -d ${database} -c "${sql}"`;

export const PROGRAM_SAMPLES: Sample[] = [
  sample(
    'copy-program',
    'blocked',
    'a COPY reads from a pipeline whose first program hangs, and an ALTER waits behind it',
    async (stage) => {
      const a = (await stage.actor('import')).start("copy t from program 'sleep 86400 | cat'");
      await stage.until(`select from pg_locks where pid = ${a.pid} and relation = 't'::regclass`);
      return { a, b: await (await stage.actor('migration')).block('alter table t add column note text') };
    },
  ),

  sample(
    'program-deadlock',
    'deadlock',
    'a session locks a table, then copies from a psql that reads that table',
    async (stage) => {
      const a = await stage.session('import', 'begin', 'lock table t');
      a.start(`copy t(id) from program ${pg.escapeLiteral(psqlCommand(stage, 'select -id from t'))}`);
      await stage.untilWaiting('Lock');
      return { a };
    },
  ),
];

/** A logical consumer that answers every keepalive, but never moves its confirmed position. */
export async function startUnconfirmingConsumer({ server, database }: Stage): Promise<pg.Client> {
  const client = await server.connect({ database, replication: 'database' } as pg.ClientConfig);
  await client.query('CREATE_REPLICATION_SLOT feed LOGICAL pgoutput');
  const connection = client.connection as pg.Connection & { sendCopyFromChunk(chunk: Buffer): void };
  // A standby status update: the positions written, flushed and applied, a time and a flag.
  const status = Buffer.alloc(34);
  status.write('r');
  for (const offset of [1, 9, 17]) status.writeBigUInt64BE(1n, offset);
  connection.on('copyData', () => setTimeout(() => connection.sendCopyFromChunk(status), 200).unref());
  // Until a walsender is in its loop, which its first keepalive shows, a shutdown simply ends it.
  const started = once(connection, 'copyData');
  client
    .query("START_REPLICATION SLOT feed LOGICAL 0/0 (proto_version '1', publication_names 'feed')")
    .catch(() => undefined);
  await started;
  return client;
}

/** Asks for a shutdown, and returns once connections are refused. */
export async function beginShutdown(server: ScratchPostgres, mode: 'smart' | 'fast'): Promise<void> {
  server.postmaster!.kill(mode === 'fast' ? 'SIGINT' : 'SIGTERM');
  for (let client; (client = await server.connect().catch(() => undefined)); await sleep(20))
    await client.end();
}

export const HUNG_SHUTDOWN: Sample = {
  name: 'hung-shutdown',
  engine: 'PostgreSQL',
  about: 'a fast shutdown waits for a logical consumer that answers but never confirms',
  finding: 'blocked',
  async stage(stage) {
    const server = stage.server as ScratchPostgres;
    await stage.admin.query('create publication feed');
    await stage.admin.query('alter system set wal_level = logical');
    await server.shutDown();
    await server.resume();
    await startUnconfirmingConsumer(stage);
    await beginShutdown(server, 'fast');
    return {};
  },
};

export const EXTERNAL_DEADLOCK: Sample = {
  name: 'external-deadlock',
  engine: 'Greenplum',
  about: 'a session locks a table, then reads an external table whose psql reads that table',
  finding: 'deadlock',
  async stage(stage) {
    const login = `PGPASSWORD=$(cat ${join(stage.server.directory, 'password')}) `;
    const command = pg.escapeLiteral(login + psqlCommand(stage, 'select id from t'));
    await stage.admin.query(`create table t(id int) distributed by (id);
      create external web table feed(id int) execute ${command} on segment 1 format 'text'`);
    const a = (await stage.session('import', 'begin', 'lock table t')).start('select * from feed');
    await stage.until("select from pg_stat_activity where query = 'select id from t'");
    return { a };
  },
};
