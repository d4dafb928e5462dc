import type { Inspector, Struct } from '../../../host/binary/program.js';
import { bounded } from '../../../host/proc/memory.js';
import { CONNECTIVES, EXPRESSION_NODES, OPERAND_FIELDS } from './node-types.js';
import { listItems, typeAt, wordFor } from './nodes.js';

/** Stands for all of an expression that calls no subplan. */
export const OMITTED = '...';
const MAX_DEPTH = 500;
const MAX_EXPRESSIONS = 2_000_000;
const TYPES = ['List', ...EXPRESSION_NODES];

/** Writes down only how an expression calls its subplans. It never reads a constant. */
export class SubplanCalls {
  private visited = 0;
  private called: Struct[] = [];

  constructor(
    private readonly inspector: Inspector,
    private readonly nameOf: (subplan: Struct) => string,
  ) {}

  /** `separator` joins the items of the outermost list. */
  outline(address: number, separator: string): { text: string; subplans: Struct[] } {
    this.called = [];
    return { text: this.write(address, 0, separator), subplans: this.called };
  }

  private write(address: number, depth: number, separator = ', '): string {
    const { inspector } = this;
    const type = address !== 0 && typeAt(inspector, TYPES, address);
    if (!type) return OMITTED;
    bounded(depth, MAX_DEPTH);
    bounded(++this.visited, MAX_EXPRESSIONS);
    const before = this.called.length;
    const text =
      type === 'List'
        ? joined(
            listItems(inspector, address).map((item) => this.write(item, depth + 1)),
            separator,
          )
        : this.writeNode(type, inspector.struct(type, address), depth);
    return this.called.length > before ? text : OMITTED;
  }

  private writeNode(type: string, node: Struct, depth: number): string {
    const part = (field: string, separator?: string): string =>
      this.write(node.get(field), depth + 1, separator);
    const operands = (): string =>
      joined(
        OPERAND_FIELDS.filter((field) => node.has(field) && node.get(field) !== 0).map((field) =>
          part(field),
        ),
        ', ',
      );
    switch (type) {
      case 'SubPlan': {
        const given = operands();
        this.called.push(node);
        return `(${given.includes('SubPlan') ? `${given}, ` : ''}${this.nameOf(node)})`;
      }
      case 'BoolExpr': {
        const connective = wordFor(this.inspector, CONNECTIVES, node.get('boolop'));
        return `(${connective ? '' : 'NOT '}${part('args', connective)})`;
      }
      case 'CaseExpr': {
        const [subject, branches] = [part('arg'), part('args', ' ')];
        const cases = branches.replace(/^\.\.\./, `WHEN ${OMITTED} THEN ${OMITTED}`);
        return `CASE ${subject === OMITTED ? '' : `${subject} `}${cases} ELSE ${part('defresult')} END`;
      }
      case 'CaseWhen':
        return `WHEN ${part('expr')} THEN ${part('result')}`;
      case 'CoalesceExpr':
        return `COALESCE(${operands()})`;
      case 'Aggref':
      case 'WindowFunc':
        return `aggregate(${operands()})${node.get('aggfilter') ? ` FILTER (WHERE ${part('aggfilter')})` : ''}`;
      case 'TargetEntry':
      case 'RelabelType':
        return operands();
      default:
        return `(${operands()})`;
    }
  }
}

const joined = (parts: string[], separator: string): string =>
  parts.filter((part, index) => part !== OMITTED || parts[index - 1] !== OMITTED).join(separator);
