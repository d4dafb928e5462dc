import { groupBy } from '../../../collections.js';
import { parseConninfo, type Parameters } from '../connect/conninfo.js';
import type { Backend, ForeignServer } from '../../../observation/types.js';
import type { Names } from './names.js';
import type { LockRow } from './views.js';

const DEFAULT_PORT = 5432;
/** Only these two wait for the answer to a statement that they were given. */
const DBLINK_CALL = /\bdblink(?:_exec)?\s*\(\s*/i;
/** A literal, or else a name or parameter. Anything more ends the search. */
const ARGUMENT = /\s*(?:'((?:[^']|'')*)'|(\$\w*\$)((?:(?!\2).)*)\2|[\w$.]+)\s*([,)])/gsy;
const CONNECTION_STRING = /^\s*(\w+\s*=|postgres(ql)?:)/;
/** Keeps the search for literals quick in any text. */
const CALL_TEXT_LIMIT = 8192;

/** Where SQL alone says that a backend's outgoing connection leads. */
export function addForeignServers(backends: Map<number, Backend>, locks: LockRow[], names: Names): void {
  let locksOf: Map<number | null, LockRow[]> | undefined;
  for (const backend of backends.values()) {
    const { pid, state, query, waitEvent } = backend;
    // Before PostgreSQL 17, dblink reports no wait event.
    if (
      state !== 'active' ||
      (waitEvent && !/^(Extension|IPC AppendReady)/.test(`${waitEvent.type} ${waitEvent.name}`))
    )
      continue;
    const servers = dblinkServers(query ?? '');
    if (waitEvent && !waitEvent.name.startsWith('Dblink')) {
      locksOf ??= groupBy(locks, (row) => row.pid);
      const options = (locksOf.get(pid) ?? []).map(names.serverOptions).filter((list) => list !== null);
      servers.push(...[...new Map(options.map((list) => [String(list), list])).values()].map(wrapperServer));
    }
    if (servers.length > 0) backend.foreignServers = servers;
  }
}

function wrapperServer(options: string[]): ForeignServer {
  const parameters = Object.fromEntries(options.map((option) => option.split(/=(.*)/s, 2))) as Parameters;
  return { ...serverOf(parameters), application: parameters.application_name ?? 'postgres_fdw' };
}

function dblinkServers(query: string): ForeignServer[] {
  return query
    .slice(0, CALL_TEXT_LIMIT)
    .split(DBLINK_CALL)
    .slice(1)
    .map((call) => {
      const [first, second] = literalArguments(call);
      const isConnection = first !== undefined && CONNECTION_STRING.test(first);
      // A connection's name is one word. With the unnamed connection, the statement comes first.
      const sent = second ?? (first && !isConnection && /\s/.test(first.trim()) ? first : undefined);
      return { ...connectionStringServer(isConnection ? first : undefined), ...(sent && { query: sent }) };
    });
}

/** The first two arguments, where each is one whole literal. Any other literal is the user's data, and is not kept. */
function literalArguments(call: string): (string | undefined)[] {
  const found: (string | undefined)[] = [];
  for (const [, quoted, , dollarQuoted, end] of call.matchAll(ARGUMENT)) {
    found.push(quoted?.replaceAll("''", "'") ?? dollarQuoted);
    if (end === ')' || found.length === 2) break;
  }
  return found;
}

function connectionStringServer(text: string | undefined): ForeignServer {
  try {
    return text === undefined ? { address: null } : serverOf(parseConninfo(text));
  } catch {
    return { address: null };
  }
}

function serverOf({ service, hostaddr, host, port, dbname }: Parameters): ForeignServer {
  const address = { host: hostaddr ?? host ?? '', port: Number(port || DEFAULT_PORT) };
  const isPlain = !service && !address.host.includes(',') && Number.isSafeInteger(address.port);
  return { address: isPlain ? address : null, ...(dbname && { database: dbname }) };
}
