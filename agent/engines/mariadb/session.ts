import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import type { Connection, SslOptions } from 'mysql2/promise';
import { labelOf } from '../../connect/endpoint.js';
import { runPasswordCommand } from '../../connect/password-command.js';
import { noteAnswer } from '../../connect/silence.js';
import { codeOf, InputError } from '../../errors.js';
import type { Engine } from '../../observation/types.js';
import type { Target } from './target-schema.js';

export interface Session {
  socket: Socket;
  client: Connection;
  engine: Engine;
  /** The last microsecond of the second in which the server started, a slash, and what tells it from another such server. */
  identity: string;
  /** That of its Link, which is told of each answer. */
  signal: AbortSignal;
}

const CLIENT_SSL = 0x800;
/** After the version: a zero, the connection's id, 8 bytes of salt and a zero. */
const BYTES_BEFORE_CAPABILITIES = 14;
const HEADER_BYTES = 4;
const ERROR_PACKET = 0xff;

/** What a user's global settings could change in how our statements read, run or wait. */
const SET_UP = `SET SESSION sql_mode = '', time_zone = 'SYSTEM', autocommit = 1, completion_type = 0, lock_wait_timeout = 1,
    max_statement_time = 10, sql_select_limit = 18446744073709551615, sql_big_selects = 1, NAMES utf8mb4;
  SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
  SELECT CONCAT((UNIX_TIMESTAMP() - CAST(VARIABLE_VALUE AS SIGNED)) * 1000000 + 999999, '/', @@port, '/',
      CRC32(CONCAT(@@hostname, @@datadir))) AS identity
    FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'UPTIME'`;

/** Servers that listen only on sockets all have one port, so a socket names its own. */
export const serverOf = ({ host, port, socket }: Target): string =>
  socket ?? labelOf({ host, port, address: host });

/** The rows of each of these statements that has any, in one round trip. */
export async function select<Results extends unknown[]>(
  { client, signal }: Pick<Session, 'client' | 'signal'>,
  ...statements: string[]
): Promise<{ [Index in keyof Results]: Results[Index][] }> {
  // With a single statement, the driver would not return a list of results.
  const [results] = await client.query(['DO 0', ...statements].join(';\n'));
  noteAnswer(signal);
  return (results as unknown[]).filter(Array.isArray) as never;
}

/** A first try with TLS would count as a failed connection on a server that has none, so its greeting is read first. */
async function offersTls(socket: Socket, signal: AbortSignal): Promise<boolean> {
  let greeting = Buffer.alloc(0);
  while (greeting.length < HEADER_BYTES || greeting.length < HEADER_BYTES + greeting.readUIntLE(0, 3)) {
    await once(socket, 'readable', { signal });
    const more = socket.read() as Buffer | null;
    if (!more) throw new Error('the server closed the connection before it greeted');
    greeting = Buffer.concat([greeting, more]);
    if (greeting.length >= HEADER_BYTES && (greeting[2] || greeting[3]))
      throw new InputError('what answers at this port is not MariaDB');
  }
  socket.unshift(greeting);
  // The driver reports a refusal, and sends nothing.
  if (greeting[HEADER_BYTES] === ERROR_PACKET) return true;
  const at = greeting.indexOf(0, HEADER_BYTES + 1) + BYTES_BEFORE_CAPABILITIES;
  return at + 2 <= greeting.length && (greeting.readUInt16LE(at) & CLIENT_SSL) !== 0;
}

function sslOptionsOf({ verifies, ca, cert, key, crl }: NonNullable<Target['tls']>): SslOptions {
  const read = (path: string | undefined): Buffer | undefined => {
    try {
      return path === undefined ? undefined : readFileSync(path);
    } catch (error) {
      throw new InputError(`cannot read ${path} (${codeOf(error)})`);
    }
  };
  return {
    ...{ ca: read(ca), cert: read(cert), key: read(key ?? cert), crl: read(crl)?.toString() },
    rejectUnauthorized: verifies || (ca ?? crl) !== undefined,
    verifyIdentity: verifies,
  };
}

/** For a server that has never answered, and for a log. */
export const UNKNOWN_VERSION: Engine = {
  family: 'mariadb',
  versionNumber: 0,
  version: 'MariaDB',
  deadlockTimeoutMillis: null,
  globalDetectorPeriodMillis: null,
};

function engineOf(version: string): Engine {
  const [, major, minor, patch] = /^(\d+)\.(\d+)\.(\d+).*MariaDB/i.exec(version) ?? [];
  if (!major)
    throw new InputError(
      `this is MySQL ${version}, not MariaDB. Its lock views differ, and waitgraph does not read them`,
    );
  return {
    ...UNKNOWN_VERSION,
    versionNumber: Number(major) * 10000 + Number(minor) * 100 + Number(patch),
    version: `MariaDB ${major}.${minor}.${patch}`,
  };
}

/** The connection lasts until it is ended, or `signal` aborts. It uses no database, which could be locked. */
export async function openSession(target: Target, signal: AbortSignal): Promise<Session> {
  const { host, port, user, tls, passwordCommand } = target;
  const ssl = tls && sslOptionsOf(tls);
  const [{ default: mysql }, password] = await Promise.all([
    import('mysql2/promise'),
    passwordCommand ? runPasswordCommand(passwordCommand, { host, port, user }) : target.password,
  ]);
  signal.throwIfAborted();
  const socket = connect(
    target.socket ? { path: target.socket } : { host, port, noDelay: true, keepAlive: true },
  );
  // The driver gives TLS no name for an IP address, and Node would then check the certificate against `localhost`.
  Object.assign(socket, { _host: host });
  const close = (): void => void socket.destroySoon();
  signal.addEventListener('abort', close);
  socket.on('error', () => undefined).on('close', () => signal.removeEventListener('abort', close));
  try {
    const hasTls = await offersTls(socket, signal);
    if (tls?.isRequired && !hasTls)
      throw new InputError('the server has no TLS, which the ssl options ask for');
    const client = await mysql.createConnection({
      ...{ stream: socket, host, port, user, password, ssl: hasTls ? ssl : undefined },
      connectTimeout: 0,
      multipleStatements: true,
      decimalNumbers: true,
      flags: ['-LOCAL_FILES'],
      connectAttributes: { program_name: 'waitgraph' },
    });
    client.on('error', () => socket.destroy());
    noteAnswer(signal);
    const [[about]] = await select<[{ version: string }]>({ client, signal }, 'SELECT VERSION() AS version');
    const engine = engineOf(about!.version);
    const [[self]] = await select<[{ identity: string }]>({ client, signal }, SET_UP);
    return { socket, client, signal, engine, identity: self!.identity };
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** An account may lack the right to a view. */
export const rowsOrNone = async <Row>(session: Session, sql: string): Promise<Row[]> =>
  select<[Row]>(session, sql).then(
    ([rows]) => rows,
    (error: unknown) => (isRefusal(error) ? [] : Promise.reject(error as Error)),
  );

/** The server has answered, with an error that leaves the connection open. */
export const isRefusal = (error: unknown): boolean =>
  error instanceof Error && 'sqlState' in error && !('fatal' in error && error.fatal);
