import type { Inspector, Struct } from '../../../host/binary/program.js';
import { bounded } from '../../../host/proc/memory.js';

const MAX_CONTEXTS = 10_000;
/** An EState is the first thing allocated in its memory context, after the headers of the context, block and chunk. */
const HEADER_BYTES = 512;
const COMPARED_BYTES = 1024;
const POSTGRES_EPOCH_MILLIS = Date.UTC(2000, 0);

export interface Execution {
  state: Struct;
  /** It belongs to a cursor or a function's loop, and not to the text that the client sent. */
  nested: boolean;
}

/** The same moment as `query_start` in pg_stat_activity. */
export const statementStart = (inspector: Inspector): number =>
  POSTGRES_EPOCH_MILLIS + inspector.pointer('stmtStartTimestamp') / 1000;

/**
 * The executor that runs the active portal. Only the portal of a SELECT points to it, but that of a change,
 * CREATE TABLE AS, COPY or EXPLAIN ANALYZE has it in a memory context too.
 */
export function findExecution(inspector: Inspector): Execution | undefined {
  const address = inspector.pointer('ActivePortal');
  if (address === 0) return undefined;
  const portal = inspector.struct('PortalData', address);
  const home = portal.get(portal.has('portalContext') ? 'portalContext' : 'heap');
  const states = [home, ...childrenNamed(inspector, home, 'COPY')]
    .flatMap((context) => childrenNamed(inspector, context, 'ExecutorState'))
    .flatMap((context) => stateIn(inspector, context) ?? [])
    .filter((state) => state.get('es_plannedstmt') !== 0);
  // The newest context comes first, and the oldest is the statement's own.
  const state = states.at(-1);
  if (!state) return undefined;
  const [own, sent] = [portal.get('sourceText'), inspector.pointer('debug_query_string')];
  const text = (at: number): Buffer => inspector.memory.string(at, COMPARED_BYTES);
  return { state, nested: own !== sent && (sent === 0 || !text(own).equals(text(sent))) };
}

function childrenNamed(inspector: Inspector, parent: number, name: string): number[] {
  const found: number[] = [];
  let address = inspector.struct('MemoryContextData', parent).get('firstchild');
  for (let seen = 0; address !== 0; bounded(++seen, MAX_CONTEXTS)) {
    const context = inspector.struct('MemoryContextData', address);
    if (inspector.memory.string(context.get('name')).toString() === name) found.push(address);
    address = context.get('nextchild');
  }
  return found;
}

function stateIn(inspector: Inspector, context: number): Struct | undefined {
  // From PostgreSQL 17 the first block simply follows the context.
  const block = inspector.hasField('AllocSetContext', 'keeper')
    ? inspector.struct('AllocSetContext', context).get('keeper')
    : context;
  const start = inspector.memory.bytes(block, HEADER_BYTES);
  for (let offset = 0; offset < HEADER_BYTES; offset += 8) {
    if (!inspector.is(start.readInt32LE(offset), 'T_EState')) continue;
    const state = inspector.struct('EState', block + offset);
    if (state.get('es_query_cxt') === context) return state;
  }
  return undefined;
}
