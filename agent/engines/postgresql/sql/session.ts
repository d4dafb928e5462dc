import type { QueryResult } from 'pg';
import { InputError } from '../../../errors.js';
import type { Engine } from '../../../observation/types.js';
import type { ClientConnection } from '../connect/open.js';
import type { Dialect } from './dialect.js';
import { decodeText } from './encoding.js';

export interface Session extends ClientConnection {
  engine: Engine;
  settings: Map<string, string>;
  /** Absent on a console that takes no SQL. */
  dialect?: Dialect;
}

export const STATEMENT_TIMEOUT_MILLIS = 2500;
export const LOCK_TIMEOUT_MILLIS = 100;

/** SET LOCAL leaves nothing behind on a pooler's shared connection. */
const TIME_LIMITS = `set local statement_timeout = ${STATEMENT_TIMEOUT_MILLIS}; set local lock_timeout = ${LOCK_TIMEOUT_MILLIS};`;

/** SQL_ASCII turns conversion off: other databases' text need not be valid in this one's encoding. */
const LIMITS =
  `${TIME_LIMITS} set local transaction_read_only = on; ` +
  "set local search_path = pg_catalog, pg_temp; set local client_encoding = 'SQL_ASCII';";

/** Runs statements in one round trip and one read-only transaction, and returns the rows of each. */
export async function select<Rows extends object[]>(
  connection: ClientConnection,
  ...statements: { [K in keyof Rows]: string }
): Promise<{ [K in keyof Rows]: Rows[K][] }> {
  const results = (await connection.client.query(
    `${LIMITS} ${connection.localSettings ?? ''} ${statements.join(';')}`,
  )) as unknown as QueryResult[];
  return results.slice(-statements.length).map((result) => result.rows as object[]) as never;
}

/** The rows of one query, whose texts are in the encoding of its database. */
export async function selectJson<Row>(
  connection: ClientConnection,
  query: string,
  encoding?: string,
): Promise<Row[]> {
  const [rows] = await select<[{ row: Buffer }]>(
    connection,
    `select textsend(row_to_json(answer)::text) as row from (${query}) as answer`,
  );
  return rows.map(({ row }) => JSON.parse(decodeText(row, encoding)) as Row);
}

/** Of a statement that always gives a row. */
export function onlyRow<Row>([row]: Row[]): Row {
  if (!row) throw new Error('the server gave no row');
  return row;
}

export function dialectOf({ dialect, engine }: Session): Dialect {
  if (!dialect) throw new InputError(`${engine.version} takes no SQL`);
  return dialect;
}

/** By their names in lower case. */
export async function readSettings(
  connection: ClientConnection,
  limits: 'set' | 'already set' = 'set',
): Promise<Map<string, string>> {
  try {
    const sql = `${limits === 'set' ? TIME_LIMITS : ''} show all`;
    const { rows } = [await connection.client.query<{ name: string; setting: string }>(sql)].flat().at(-1)!;
    return new Map(rows.map((row) => [row.name.toLowerCase(), row.setting]));
  } catch (error) {
    connection.socket.destroy();
    throw error;
  }
}

export async function refuseAsTooOld({ client }: ClientConnection, { version }: Engine): Promise<never> {
  await client.end();
  throw new InputError(`${version} is too old: PostgreSQL 13 and Greenplum 6 are the oldest supported`);
}

export function millisOf(shown: string | undefined): number | null {
  const units: Record<string, number> = { ms: 1, s: 1000, min: 60_000, h: 3_600_000, d: 86_400_000 };
  const [, amount, unit = ''] = /^\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*$/.exec(shown ?? '') ?? [];
  const millis = units[unit];
  return millis ? Number(amount) * millis : null;
}
