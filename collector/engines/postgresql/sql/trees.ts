/** What a statement's tree says. */
import type { AlterTableCmd, Constraint, DefElem, RangeVar, SelectStmt } from 'libpg-query';
import { ownerOf, type Node } from '../../../graph/node.js';
import { reachable } from '../../../graph/reduce.js';
import { ParsedStatement, statementsIn, type Tree } from './parser.js';

type KeysOf<T> = T extends unknown ? keyof T : never;
type Part<Kind extends KeysOf<Tree>> = Extract<Tree, Record<Kind, unknown>>[Kind];

export const partOf = <Kind extends KeysOf<Tree>>(
  tree: Tree | undefined,
  kind: Kind,
): Part<Kind> | undefined => (tree as Partial<Record<Kind, Part<Kind>>> | undefined)?.[kind];

/** Every object in a tree, the outermost first. */
const objectsIn = (tree: object): object[] => [
  ...reachable<object>([tree], (part) =>
    Object.values(part).filter((value): value is object => typeof value === 'object' && value !== null),
  ),
];

export const partsIn = <Kind extends KeysOf<Tree>>(tree: Tree, kind: Kind): Part<Kind>[] =>
  objectsIn(tree).flatMap((part) => partOf(part as Tree, kind) ?? []);

export const stringsOf = (list: Tree[] = []): string[] =>
  list.flatMap((item) => partOf(item, 'String')?.sval ?? []);

/** Whether an option in parentheses is given, and not turned off. */
export const hasOption = (options: Tree[] | undefined, name: string): boolean =>
  (options ?? []).some((option) => {
    const { defname, arg }: DefElem = partOf(option, 'DefElem') ?? {};
    return defname === name && (!arg || /^(true|on)$/i.test(partOf(arg, 'String')?.sval ?? ''));
  });

export const changesOf = (tree: Tree): AlterTableCmd[] =>
  (partOf(tree, 'AlterTableStmt')?.cmds ?? []).flatMap((command) => partOf(command, 'AlterTableCmd') ?? []);

export const addedConstraintOf = ({ subtype, def }: AlterTableCmd): Constraint | undefined =>
  subtype === 'AT_AddConstraint' ? partOf(def, 'Constraint') : undefined;

export const lockingSelectsIn = (tree: Tree): SelectStmt[] =>
  partsIn(tree, 'SelectStmt').filter(({ lockingClause }) => lockingClause);

/** A relation's name as it is written, with or without its schema. */
export type WrittenName = Pick<RangeVar, 'schemaname' | 'relname'>;

export function relationsIn(tree: Tree): WrittenName[] {
  const { objects = [], removeType } = partOf(tree, 'DropStmt') ?? {};
  const dropped = objects.map((object) => {
    // The name of a trigger, rule or policy follows that of its table.
    const parts = stringsOf(partOf(object, 'List')?.items).slice(
      0,
      /TRIGGER|RULE|POLICY/.test(removeType ?? '') ? -1 : undefined,
    );
    return { relname: parts.at(-1), schemaname: parts.at(-2) };
  });
  return [...objectsIn(tree).filter((part) => 'relname' in part), ...dropped] as WrittenName[];
}

export const functionsIn = (tree: Tree): string[] =>
  [...partsIn(tree, 'FuncCall'), partOf(tree, 'CallStmt')?.funccall].flatMap((call) =>
    stringsOf(call?.funcname).slice(-1),
  );

export type Write = { event: 'insert' | 'update' | 'delete' | 'truncate'; relation: WrittenName };

/** What it does to rows, also in a WITH. */
export function writesIn(tree: Tree): Write[] {
  const of = (event: Write['event'], parts: ({ relation?: RangeVar } | undefined)[]): Write[] =>
    parts.flatMap((part) => (part?.relation ? { event, relation: part.relation } : []));
  const [inserts, merges, copy] = [
    partsIn(tree, 'InsertStmt'),
    partsIn(tree, 'MergeStmt'),
    partOf(tree, 'CopyStmt'),
  ];
  const upserts = inserts.filter(({ onConflictClause }) => onConflictClause?.action === 'ONCONFLICT_UPDATE');
  return [
    ...of('insert', [...inserts, ...merges, copy?.is_from ? copy : undefined]),
    ...of('update', [...partsIn(tree, 'UpdateStmt'), ...upserts, ...merges]),
    ...of('delete', [...partsIn(tree, 'DeleteStmt'), ...merges]),
    ...(partOf(tree, 'TruncateStmt')
      ? relationsIn(tree).map((relation): Write => ({ event: 'truncate', relation }))
      : []),
  ];
}

/** It reads or writes rows, and changes no definition. */
export const isQuery = (tree: Tree): boolean =>
  /^(Select|Insert|Update|Delete|Merge|Copy|Call|DeclareCursor|Explain)Stmt$/.test(
    Object.keys(tree)[0] ?? '',
  );

/** A session's statement, unless the server may have cut it. */
export function statementsOfSession(node: Node): ParsedStatement[] {
  const { query, isCut } = ownerOf(node).backend ?? {};
  return query && !isCut ? statementsIn(query) : [];
}
