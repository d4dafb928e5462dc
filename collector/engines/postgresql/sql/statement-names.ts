/** The names that `waitgraph locks` lists statements under. */
import type { AlterTableCmd } from 'libpg-query';
import type { Tree } from './parser.js';
import { addedConstraintOf, changesOf, hasOption, partOf, partsIn } from './trees.js';

const PLAIN: Record<string, string> = {
  CreateTrigStmt: 'CREATE TRIGGER',
  ClusterStmt: 'CLUSTER',
  TruncateStmt: 'TRUNCATE',
  LockStmt: 'LOCK TABLE',
};
/** The weakest lock first. */
const ALTERATIONS = [
  'ALTER TABLE SET STATISTICS',
  'ALTER TABLE VALIDATE CONSTRAINT',
  'ALTER TABLE ADD FOREIGN KEY',
  'ALTER TABLE',
];
/** Their locks depend on the version or on the options. */
const VARIES = /^AT_((At|De)tachPartition|(En|Dis)able\w*Trig|ClusterOn|DropCluster|(Res|S)et(Rel)?Options)/;

function alterationOf(change: AlterTableCmd): string | undefined {
  if (VARIES.test(change.subtype ?? '')) return undefined;
  if (change.subtype === 'AT_SetStatistics') return 'ALTER TABLE SET STATISTICS';
  if (change.subtype === 'AT_ValidateConstraint') return 'ALTER TABLE VALIDATE CONSTRAINT';
  return addedConstraintOf(change)?.contype === 'CONSTR_FOREIGN'
    ? 'ALTER TABLE ADD FOREIGN KEY'
    : 'ALTER TABLE';
}

function queryName(tree: Tree): string {
  const [write] = (['MergeStmt', 'UpdateStmt', 'DeleteStmt', 'InsertStmt'] as const).filter(
    (kind) => partsIn(tree, kind).length > 0,
  );
  if (write) return write.replace('Stmt', '').toUpperCase();
  const strengths = partsIn(tree, 'LockingClause').map(({ strength }) => strength);
  if (strengths.length === 0) return 'SELECT';
  return strengths.some((strength) => strength?.endsWith('UPDATE'))
    ? 'SELECT FOR UPDATE'
    : 'SELECT FOR SHARE';
}

/** Undefined if its lock is not known. */
export function nameOfStatement(tree: Tree): string | undefined {
  const [kind = ''] = Object.keys(tree);
  const [copy, vacuum, drop] = [
    partOf(tree, 'CopyStmt'),
    partOf(tree, 'VacuumStmt'),
    partOf(tree, 'DropStmt'),
  ];
  const [index, reindex, refresh] = [
    partOf(tree, 'IndexStmt'),
    partOf(tree, 'ReindexStmt'),
    partOf(tree, 'RefreshMatViewStmt'),
  ];
  const orConcurrently = (name: string, isConcurrent: boolean | undefined): string =>
    isConcurrent ? `${name} CONCURRENTLY` : name;
  if (copy) return copy.query ? queryName(copy.query) : `COPY ${copy.is_from ? 'FROM' : 'TO'}`;
  if (vacuum)
    return !vacuum.is_vacuumcmd ? 'ANALYZE' : hasOption(vacuum.options, 'full') ? 'VACUUM FULL' : 'VACUUM';
  if (index) return orConcurrently('CREATE INDEX', index.concurrent);
  if (reindex) return orConcurrently('REINDEX', hasOption(reindex.params, 'concurrently'));
  if (refresh) return orConcurrently('REFRESH MATERIALIZED VIEW', refresh.concurrent);
  if (drop)
    return { OBJECT_INDEX: orConcurrently('DROP INDEX', drop.concurrent), OBJECT_TABLE: 'DROP TABLE' }[
      String(drop.removeType)
    ];
  if (/^(Select|Insert|Update|Delete|Merge)Stmt$/.test(kind)) return queryName(tree);
  if (partOf(tree, 'AlterTableStmt')?.objtype === 'OBJECT_TABLE') {
    const names = changesOf(tree).map(alterationOf);
    return names.includes(undefined) ? undefined : ALTERATIONS.findLast((name) => names.includes(name));
  }
  const { renameType, relationType } = partOf(tree, 'RenameStmt') ?? {};
  const altersTable = [renameType, relationType, partOf(tree, 'AlterObjectSchemaStmt')?.objectType].some(
    (type) => /^OBJECT_TAB(LE|CONSTRAINT)$/.test(type ?? ''),
  );
  return altersTable ? 'ALTER TABLE' : PLAIN[kind];
}
