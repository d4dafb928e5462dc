/** What keeps a standby's replay and its queries out of each other's way. */
import { lockObjectOf } from '../../../../agent/engines/postgresql/sql/lock-object.js';
import { mayBeOneSystem } from '../../../../agent/observation/types.js';
import { locksOf, wantedLock } from '../../../graph/claims.js';
import type { FindingGraph } from '../../../graph/findings.js';
import { isClientSession, type Process } from '../../../graph/node.js';
import { WaitGraph } from '../../../graph/wait-graph.js';
import type { Measure } from '../../../text/measures.js';
import { requoted } from '../sql/identifiers.js';
import { vacuums } from '../statements.js';

export const FEEDBACK: Measure = {
  text: "Have the primary keep the rows that the standby's queries need, at the cost of dead rows there. On the standby, run",
  sql: ['ALTER SYSTEM SET hot_standby_feedback = on', 'SELECT pg_reload_conf()'],
};

export const truncationOf = (table: string | undefined): Measure => ({
  text: `Unless DDL or LOCK ran on ${table ?? 'the table'} on the primary, vacuum took this lock to give empty pages back. ${table ? 'Turn that off on the primary' : 'Set vacuum_truncate = off on that table there'}`,
  ...(table && { sql: [`ALTER TABLE ${requoted(table)} SET (vacuum_truncate = off)`] }),
});

/** A standby is not told why the primary took a lock. */
export function preventReplayedLock(graph: WaitGraph, { roots, blocked }: FindingGraph): Measure[] {
  const startup = [...roots, ...blocked].find(({ backend }) => backend?.type === 'startup');
  const lock =
    startup && [wantedLock(startup), ...(startup.contended ?? [])].find((each) => each?.type === 'relation');
  if (!startup || !lock) return [];
  const { kind, relation } = lockObjectOf(lock);
  const isTakenByStatement = (node: Process): boolean =>
    node.instance !== startup.instance &&
    mayBeOneSystem(node.instance, startup.instance) &&
    isClientSession(node) &&
    !vacuums(node) &&
    locksOf(node).some(({ tag, mode }) => tag === lock.tag && mode === lock.mode);
  const isTable = /^(table|materialized view)$/.test(kind) && !relation?.name.startsWith('pg_');
  return isTable && !graph.processes.some(isTakenByStatement) ? [truncationOf(relation?.name)] : [];
}
