import type { Inspector, Struct } from '../../../host/binary/program.js';
import { AGGREGATE_STAGES, AGGREGATES, COMMANDS, JOIN_TYPES, SET_OPERATIONS } from './node-types.js';
import { listIntegers, requiredWord, wordFor } from './nodes.js';
import type { Relations } from './relations.js';

/** One node of a plan in memory. */
export interface PlanStruct {
  type: string;
  /** What EXPLAIN calls its type. */
  name: string;
  /** As its own struct, and as the Plan that every node starts with. */
  own: Struct;
  plan: Struct;
}

/** The entries of the range table that a node scans or changes. The first is the one that EXPLAIN prints. */
export function targetsOf(inspector: Inspector, { type, name, own }: PlanStruct): number[] {
  if (type === 'ModifyTable') {
    if (own.has('nominalRelation')) return [own.get('nominalRelation')];
    return listIntegers(inspector, own.get('resultRelations')).slice(0, 1);
  }
  if (!name.endsWith(' Scan') || /Bitmap Index|Shared/.test(name)) return [];
  // A join that was pushed to another server scans no one table.
  return [inspector.struct('Scan', own.address).get('scanrelid')].filter((index) => index > 0);
}

/** The node's line in EXPLAIN (COSTS OFF). */
export function titleOf(inspector: Inspector, relations: Relations, node: PlanStruct): string {
  const flag = (field: string, word: string): string =>
    node.plan.has(field) && node.plan.get(field) ? word : '';
  const [target] = targetsOf(inspector, node);
  return (
    flag('parallel_aware', 'Parallel ') +
    flag('async_capable', 'Async ') +
    operationOf(inspector, relations, node) +
    (target === undefined ? '' : relations.target(target, node.type === 'SubqueryScan'))
  );
}

function operationOf(inspector: Inspector, relations: Relations, { type, name, own }: PlanStruct): string {
  const word = (words: Record<string, string>, field: string): string =>
    requiredWord(inspector, words, own.get(field));
  switch (type) {
    case 'ModifyTable':
      return word(COMMANDS, 'operation');
    case 'ForeignScan': {
      const command = own.has('operation') && wordFor(inspector, COMMANDS, own.get('operation'));
      return command ? `Foreign ${command}` : name;
    }
    case 'CustomScan':
      return `${name} (${relations.text(inspector.struct('CustomScanMethods', own.get('methods')).get('CustomName'))})`;
    case 'NestLoop':
    case 'MergeJoin':
    case 'HashJoin': {
      const kind = word(JOIN_TYPES, 'join.jointype');
      return kind ? `${name} ${kind} Join` : type === 'NestLoop' ? name : `${name} Join`;
    }
    case 'Agg': {
      const stage = own.has('aggsplit') && wordFor(inspector, AGGREGATE_STAGES, own.get('aggsplit'));
      return `${stage || ''}${word(AGGREGATES, 'aggstrategy')}${name}`;
    }
    case 'SetOp':
      return `${inspector.is(own.get('strategy'), 'SETOP_HASHED') ? 'Hash' : ''}${name} ${word(SET_OPERATIONS, 'cmd')}`;
    case 'IndexScan':
    case 'IndexOnlyScan': {
      // The direction is -1 for backward, in a field that may be read as unsigned.
      const backward = (own.get('indexorderdir') | 0) < 0;
      return `${name}${backward ? ' Backward' : ''} using ${relations.name(own.get('indexid'))}`;
    }
    case 'BitmapIndexScan':
      return `${name} on ${relations.name(own.get('indexid'))}`;
    default:
      return name;
  }
}
