/** Why a statement wants a lock on something that its text does not name. */
import { distinct } from '../../../agent/collections.js';
import { lockObjectOf } from '../../../agent/engines/postgresql/sql/lock-object.js';
import type { Dependency, Lock, RelationName } from '../../../agent/observation/types.js';
import { locksHeldBy, locksOf, wantedLock } from '../../graph/claims.js';
import { targetsOf, type Node, type Process } from '../../graph/node.js';
import { dependenciesAround, tableOfRow } from './locks.js';
import { isAmong, unquoted } from './sql/identifiers.js';
import type { Tree } from './sql/parser.js';
import {
  functionsIn,
  isQuery,
  lockingSelectsIn,
  partOf,
  relationsIn,
  statementsOfSession,
  writesIn,
  type Write,
  type WrittenName,
} from './sql/trees.js';
import { buildsIndexConcurrently } from './statements.js';

const MOST_STEPS = 4;

/** The lock that says which relation it waits for: the wanted one, or its place in a row's queue. */
export const relationLockOf = (waiter: Node): Lock | undefined =>
  [wantedLock(waiter), locksOf(waiter).find(({ type }) => type === 'tuple')].find(
    (lock) => lock && lockObjectOf(lock).relation,
  );

/** A foreign key's check takes the weakest lock on a row, and nothing else does unless it asks for it. */
export const checksForeignKey = (waiter: Node): boolean =>
  locksOf(waiter).some(({ type, mode }) => type === 'tuple' && mode === 'AccessShareLock');

export function causeOfLockWait(waiter: Process): string | null {
  const trees = statementsOfSession(waiter).map(({ tree }) => tree);
  const lock = relationLockOf(waiter);
  if (lock) return trees.length > 0 ? hiddenRelation(waiter, trees, lock) : null;
  const type = wantedLock(waiter)?.type;
  if (type === 'virtualxid' && buildsIndexConcurrently(waiter))
    return `${waiter.label} builds an index concurrently, and so must outwait every older transaction that writes to its table, or that has a snapshot of anything in its database.`;
  const table = trees.length > 0 ? tableOfRow(waiter) : undefined;
  // One who has a lock on the row already, as after the check of a foreign key, stands in no queue for it.
  return table ? (sameKey(waiter, trees) ?? hiddenRelation(waiter, trees, table)) : null;
}

/** Whoever waits for a row stands in that row's queue. One who waits for a key has no row yet. */
function sameKey(waiter: Process, trees: Tree[]): string | null {
  const writes = trees.flatMap(writesIn);
  const assigned = trees
    .flatMap((tree) => partOf(tree, 'UpdateStmt')?.targetList ?? [])
    .map((target) => partOf(target, 'ResTarget')?.name);
  const written = (event: Write['event']): WrittenName[] =>
    writes.filter((write) => write.event === event).map(({ relation }) => relation);
  const dependencies = dependenciesAround(waiter);
  const isWritten = (table: RelationName, event: Write['event']): boolean =>
    isAmong(table.name, written(event));
  const keys = dependencies.filter(({ kind, traits, to, columns }) => {
    if (kind !== 'index' || !traits.includes('unique') || !to) return false;
    const parents = dependencies.flatMap((other) =>
      other.kind === 'partition' && other.from?.oid === to.oid ? (other.to ?? []) : [],
    );
    const isInserted = [to, ...parents].some((table) => isWritten(table, 'insert'));
    return (
      isInserted ||
      (isWritten(to, 'update') && columns.some((column) => assigned.includes(unquoted(column)[0])))
    );
  });
  const holders = targetsOf(waiter).flatMap(locksHeldBy);
  const shared = keys.filter(({ to }) =>
    holders.some((lock) => lock.mode === 'RowExclusiveLock' && lockObjectOf(lock).ids.relation === to?.oid),
  );
  if (shared.length === 0) return null;
  const names = distinct(
    shared.map(({ from, columns }) => `${from?.name}${columns.length > 0 ? ` (${columns.join(', ')})` : ''}`),
  );
  const certainly = written('insert').length > 0 ? '' : 'probably ';
  return `${waiter.label} ${certainly}writes a key that an open transaction has written too, and waits to see whether that commits, because of the unique index ${names.slice(0, 3).join(' or ')}.`;
}

/** A way from the statement to one relation. */
interface Route {
  to: RelationName;
  /** What the statement does to its rows. A change of its definition is `alter`. */
  events: string[];
  clauses: string[];
}

function hiddenRelation(waiter: Process, trees: Tree[], lock: Lock): string | null {
  const { ids, relation } = lockObjectOf(lock);
  const isRow = wantedLock(waiter)?.type !== 'relation';
  const [named, writes] = [trees.flatMap(relationsIn), trees.flatMap(writesIn)];
  const locksRows = trees.some((tree) => lockingSelectsIn(tree).length > 0);
  // To read a table takes none of its rows.
  const asked =
    lock.type === 'tuple' && !locksRows
      ? writes.filter(({ event }) => event !== 'insert').map((write) => write.relation)
      : named;
  if (!relation || isAmong(relation.name, asked)) return null;

  const dependencies = dependenciesAround(waiter);
  const isDefinition = !trees.every(
    (tree) => isQuery(tree) || partOf(tree, 'TransactionStmt') || partOf(tree, 'VariableSetStmt'),
  );
  const eventsOn = ({ name }: RelationName): string[] => [
    ...writes.filter((write) => isAmong(name, [write.relation])).map(({ event }) => event),
    ...(isDefinition ? ['alter'] : []),
  ];
  const called = trees.flatMap(functionsIn);
  const calls = dependencies.filter(
    ({ kind, routine }) => kind === 'function' && called.includes(unquoted(routine ?? '')[0] ?? ''),
  );
  const isCheck = isRow ? checksForeignKey(waiter) : lock.mode === 'RowShareLock';
  const relations = new Map(
    dependencies.flatMap(({ from, to }) =>
      [from, to].flatMap((end) => (end ? [[end.oid, end] as const] : [])),
    ),
  );
  const routes: Route[] = [
    ...[...relations.values()]
      .filter(({ name }) => isAmong(name, named))
      .map((to) => ({ to, events: eventsOn(to), clauses: [] })),
    ...calls.flatMap(({ routine, to }) =>
      to
        ? { to, events: [], clauses: [`it calls the function ${routine}, whose source names ${to.name}`] }
        : [],
    ),
  ];

  // The list grows while it is read, so the shortest way comes first.
  const reached = new Set(routes.map(({ to }) => to.oid));
  const opening = `${waiter.label} wants ${isRow ? 'a row of ' : ''}${relation.kind} ${relation.name}`;
  for (const route of routes) {
    if (route.to.oid === ids.relation && route.clauses.length > 0)
      return `${opening} because ${route.clauses.join(', and ')}.`;
    for (const dependency of route.clauses.length < MOST_STEPS ? dependencies : []) {
      const step = stepAlong(dependency, route, isCheck);
      if (!step || (reached.has(step.to.oid) && step.to.oid !== ids.relation) || step.to.oid === route.to.oid)
        continue;
      reached.add(step.to.oid);
      routes.push({ ...step, clauses: [...route.clauses, ...step.clauses] });
    }
  }

  const triggers = dependencies.filter(
    (each) => each.kind === 'trigger' && routes.some((route) => fires(each, route)),
  );
  const suspects = distinct([
    ...triggers.map(({ name, from }) => `the trigger ${name} on ${from?.name}`),
    ...calls.map(({ routine }) => `the function ${routine}`),
  ]);
  return suspects.length > 0 && !isAmong(relation.name, named)
    ? `${opening}, which its statement does not name. That may come from ${suspects.slice(0, 3).join(' or ')}.`
    : null;
}

const fires = ({ from, traits }: Dependency, { to, events }: Route): boolean =>
  from?.oid === to.oid && traits.some((trait) => events.includes(trait));

/** `isCheck`: the lock that is wanted in the end is the one with which a foreign key checks a row. */
function stepAlong(dependency: Dependency, route: Route, isCheck: boolean): Route | undefined {
  const { kind, name, from, to, routine, traits } = dependency;
  if (!from || !to) return undefined;
  const [isForward, isBackward] = [from.oid === route.to.oid, to.oid === route.to.oid];
  const does = (...events: string[]): boolean => events.some((event) => route.events.includes(event));
  const step = (isPossible: boolean, clause: string, events = route.events): Route | undefined =>
    isPossible ? { to: isForward ? to : from, events, clauses: [clause] } : undefined;
  switch (kind) {
    case 'foreign key': {
      const cascades = isBackward && does('delete') && traits.includes('cascades');
      return step(
        (isForward && (does('alter') || (isCheck && does('insert', 'update')))) ||
          (isBackward && does('alter', 'update', 'delete')),
        `the foreign key ${name} of ${from.name} references ${to.name}${cascades ? ' and cascades' : ''}`,
        route.events.filter(
          (event) => event === 'alter' || event === 'truncate' || (cascades && event === 'delete'),
        ),
      );
    }
    case 'partition':
    case 'child':
      return step(isForward || isBackward, `${from.name} is a ${kind} of ${to.name}`);
    case 'index':
      return step(isForward || isBackward, `${from.name} is an index of ${to.name}`);
    case 'sequence':
      return step(isBackward, `${from.name} is a sequence of ${to.name}`);
    case 'policy':
      return step(isForward, `the policy ${name} on ${from.name} reads ${to.name}`, []);
    case 'view':
      return step(isForward || (isBackward && does('alter')), `the view ${from.name} reads ${to.name}`);
    case 'rule':
      return step(isForward && route.events.length > 0, `the rule ${name} on ${from.name} uses ${to.name}`);
    case 'trigger':
      return step(
        fires(dependency, route),
        `the trigger ${name} on ${from.name} runs ${routine}, whose source names ${to.name}`,
        [],
      );
    default:
      return undefined;
  }
}
