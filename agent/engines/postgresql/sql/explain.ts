import type pg from 'pg';
import { openConnection, type ClientConnection } from '../connect/open.js';
import type { Target } from '../connect/target.js';
import { DRIVERS } from '../family/drivers.js';
import { codeOf, InputError, messageOf, within } from '../../../errors.js';
import { FIRST_USER_OID } from './views.js';

const LOCK_TIMEOUT_MILLIS = 50;
const PLANNING_TIMEOUT_MILLIS = 5000;
const CONNECT_TIMEOUT_MILLIS = 10_000;
const LIMITS = { statement_timeout: PLANNING_TIMEOUT_MILLIS, lock_timeout: LOCK_TIMEOUT_MILLIS };

/** The text of EXPLAIN VERBOSE for one statement, which is planned in a read-only transaction and never run. */
export async function explain(target: Target, query: string, foldFunctions: boolean): Promise<string> {
  if (/^[\s(]*(explain|analy[sz]e|verbose|costs|format|buffers)\b/i.test(query))
    throw new InputError('give the statement alone, without EXPLAIN or its options: it is never run');
  const closing = new AbortController();
  try {
    const connection = await within(CONNECT_TIMEOUT_MILLIS, connect(target, closing.signal), 'no connection');
    const planning = async (): Promise<string[]> => {
      if (!foldFunctions) await refuseFoldedFunctions(connection, query);
      await begin(connection);
      // After an option list the grammar takes no more options, and this protocol takes no second statement.
      return thenRollBack(connection, `explain (analyze off, verbose, costs off) ${query}`, 'execute');
    };
    const rows = await within(2 * PLANNING_TIMEOUT_MILLIS + 2000, planning(), 'no plan');
    await connection.client.end();
    return rows.join('\n');
  } catch (error) {
    throw reworded(error);
  } finally {
    closing.abort();
  }
}

const needsLimitsAtStartUp = (connection: ClientConnection): boolean =>
  DRIVERS.some((driver) => driver.needsLimitsAtStartUp?.(connection));

async function connect(target: Target, signal: AbortSignal): Promise<ClientConnection> {
  let failure: unknown;
  for (const endpoint of target.endpoints) {
    try {
      const connection = await openConnection(target, endpoint, '', signal);
      if (!needsLimitsAtStartUp(connection)) return connection;
      await connection.client.end();
      const options = Object.entries(LIMITS).map(([name, value]) => `-c ${name}=${value}`);
      return await openConnection(target, endpoint, options.join(' '), signal);
    } catch (error) {
      failure = error;
    }
  }
  throw failure;
}

async function begin(connection: ClientConnection, settings: object = {}): Promise<void> {
  const all = Object.entries({ ...(needsLimitsAtStartUp(connection) ? {} : LIMITS), ...settings });
  await connection.client.query(
    ['begin read only', ...all.map(([name, value]) => `set local ${name} = ${value}`)].join('; '),
  );
}

/** Sends the rollback with the statement, so that its locks go at once even if we are suspended or cut off. */
function thenRollBack(
  { client }: ClientConnection,
  sql: string,
  how: 'parse' | 'execute',
): Promise<string[]> {
  return new Promise((resolve, reject) => {
    const rows: string[] = [];
    client.query({
      submit(wire: pg.Connection): void {
        wire.stream.cork();
        for (const text of [sql, 'rollback']) {
          wire.parse({ name: '', text, types: [] }, true);
          if (text === sql && how === 'parse') continue;
          wire.bind({}, true);
          wire.execute({}, true);
        }
        wire.sync();
        wire.stream.uncork();
      },
      handleDataRow: ({ fields }: { fields: [string] }) => rows.push(fields[0]),
      handleCommandComplete: () => undefined,
      handleError: reject,
      handleReadyForQuery: () => resolve(rows),
    } as pg.Submittable);
  });
}

/**
 * The planner calls an immutable or stable function whose arguments are constants. A read-only transaction stops its
 * writes, but not what it does through dblink, a file or a signal. Parsing calls nothing, and shows which there are.
 */
async function refuseFoldedFunctions(connection: ClientConnection, query: string): Promise<void> {
  await begin(connection, {
    client_min_messages: 'log',
    debug_pretty_print: 'off',
    debug_print_rewritten: 'on',
  });
  let trees = '';
  connection.client.on('notice', ({ detail }) => {
    if (detail?.match(/^\(\s*(\{QUERY|\))|^<>/)) trees ||= detail;
  });
  await thenRollBack(connection, innerQuery(query), 'parse');
  if (!trees || /:utilityStmt\s+(?!<>)\S/.test(trees))
    throw new InputError(
      'cannot tell which functions planning this would call; give a SELECT, INSERT, UPDATE or DELETE, or add --fold-functions',
    );
  const called = calledWithConstants(trees);
  if (called.length === 0) return;
  await begin(connection, { search_path: 'pg_catalog' });
  const names = await thenRollBack(
    connection,
    `select p.oid::regprocedure from pg_proc p join pg_language l on l.oid = p.prolang
     where p.oid in (${called.join()}) and p.provolatile <> 'v'
       and (p.oid >= ${FIRST_USER_OID} and l.lanname not in ('c', 'internal') or p.proname ~ '^query_to_xml')`,
    'execute',
  );
  if (names.length > 0)
    throw new InputError(
      `planning would call ${names.join(', ')}; if that changes nothing, add --fold-functions`,
    );
}

/** The server prints no tree for the query inside CREATE TABLE AS or DECLARE. */
function innerQuery(statement: string): string {
  const [start] =
    /^\s*(?:create|declare)\s[^'"$/-]*?\b(?:as|for)\b(?=[\s(]*(?:select|with|values|table)\b)/i.exec(
      statement,
    ) ?? [];
  const ending =
    /\b(?:with\s+(?:no\s+)?data|distributed\s+(?:by\s*\([\w\s,"]*\)|randomly|replicated))(?=[\s;]*$|\s+distributed\b)/gi;
  return start ? statement.slice(start.length).replace(ending, '') : statement;
}

/** The functions in a printed query tree that have no column among their arguments. */
function calledWithConstants(trees: string): number[] {
  const called = new Set<number>();
  const open: { id?: number; hasColumn: boolean }[] = [];
  for (const [token, id] of trees.matchAll(/\\[^]|\{VAR\b|[{}]|:(?:op)?funcid\s+(\d+)/g)) {
    if (token.startsWith('{')) open.push({ hasColumn: token === '{VAR' });
    const closed = token === '}' && open.pop();
    const inner = open.at(-1);
    if (id && inner) inner.id = Number(id);
    if (!closed) continue;
    if (closed.hasColumn && inner) inner.hasColumn = true;
    if (!closed.hasColumn && closed.id) called.add(closed.id);
  }
  return [...called];
}

function reworded(error: unknown): unknown {
  const message = messageOf(error);
  if (message.includes('multiple commands'))
    return new InputError('--query takes one statement; nothing was run');
  if (codeOf(error) === '55P03' || message.includes('lock timeout'))
    return new Error(
      'another session holds a lock that planning needs; waitgraph snapshot shows who waits for whom',
    );
  if (codeOf(error) === '57014')
    return new Error(`no plan within ${PLANNING_TIMEOUT_MILLIS / 1000} s: ${message}`);
  if (codeOf(error) === '25006') return new Error(`planning tried to write, and was stopped: ${message}`);
  return /^(42|22|0A|08P01)/.test(codeOf(error))
    ? new InputError(`the server cannot plan this: ${message}`)
    : error;
}
