/** Turns a profile's values into bpftrace expressions, all of type int64. */
import type { StructLayout } from '../host/binary/layouts.js';
import type { Condition, Value } from './profile.js';

const OPERATORS = { equals: '==', differs: '!=', above: '>', below: '<' } as const;

/** What expressions need to know of a binary. */
interface Symbols {
  name: string;
  variables: Map<string, number>;
  layout(struct: string): StructLayout | undefined;
}

/** The binary has no debug information for a struct that a value goes through. */
class MissingLayout extends Error {}

/** Every number reaches a program through here, so nothing else can. */
export function integer(number: number | string | bigint): string {
  const value = BigInt.asIntN(64, BigInt(number));
  if (value === -(2n ** 63n)) return '(1 << 63)';
  return value < 0n ? `(${value})` : String(value);
}

export const all = (...tests: (string | false | undefined)[]): string => join(tests, '&&', '1');
export const any = (...tests: (string | false | undefined)[]): string => join(tests, '||', '0');

function join(tests: (string | false | undefined)[], operator: string, neutral: string): string {
  const kept = tests.filter((test) => test && test !== neutral);
  return kept.length > 1 ? `(${kept.join(` ${operator} `)})` : kept[0] || neutral;
}

export const oneOf = (expression: string, numbers: number[] | undefined): string | undefined =>
  numbers && any(...numbers.map((number) => `${expression} == ${integer(number)}`));

export const load = (address: string, type = 'int64'): string =>
  `${type === 'int64' ? '' : '(int64)'}(*uptr((${type} *)(${address})))`;

/** Compares eight bytes at a time, so that text is in the program only as numbers. What follows `maxBytes` is ignored. */
export function textIs(address: string, text: string, maxBytes?: number): string {
  const bytes = Buffer.from(`${text}\0`).subarray(0, maxBytes);
  const tests: string[] = [];
  for (let at = 0; at < bytes.length; at += 8) {
    const piece = bytes.subarray(at, at + 8);
    const word = load(`${address} + ${at}`);
    const wanted = integer(Buffer.concat([piece], 8).readBigInt64LE());
    const mask = integer((1n << BigInt(8 * piece.length)) - 1n);
    tests.push(piece.length === 8 ? `${word} == ${wanted}` : `(${word} & ${mask}) == ${wanted}`);
  }
  return all(...tests);
}

export class Expressions {
  constructor(private readonly binary: Symbols) {}

  has = (variable: string): boolean => this.binary.variables.has(variable);

  value = (value: Value | undefined): string => {
    if (!value) return '0';
    const { argument, result, variable, constant, type = 'int64', mask } = value;
    const path = value.path ?? (variable ? [0] : []);
    let expression = variable
      ? `$base + ${this.offsetOf(variable)}`
      : constant === undefined
        ? `(int64)${type === 'int64' || path.length > 0 ? '' : `(${type})`}${result ? 'retval' : `arg${integer(argument! - 1)}`}`
        : integer(constant);
    for (const [index, step] of path.entries()) {
      const address = step === 0 ? expression : `${expression} + ${this.stepOf(step)}`;
      expression = load(address, index === path.length - 1 ? type : 'int64');
    }
    return mask === undefined ? expression : `(${expression} & ${integer(mask)})`;
  };

  /** A detail that a binary without debug information goes without. */
  detail = (value: Value | undefined, otherwise: number): string => {
    try {
      return value ? this.value(value) : integer(otherwise);
    } catch (error) {
      if (error instanceof MissingLayout) return integer(otherwise);
      throw error;
    }
  };

  test = (conditions: Condition[] = []): string =>
    all(
      ...conditions.flatMap((condition) =>
        Object.entries(OPERATORS).map(([name, operator]) => {
          const operand = condition[name as keyof typeof OPERATORS];
          if (operand === undefined) return false;
          return `${this.value(condition)} ${operator} ${typeof operand === 'number' ? integer(operand) : this.value(operand)}`;
        }),
      ),
    );

  private offsetOf(variable: string): number {
    const offset = this.binary.variables.get(variable);
    if (offset === undefined)
      throw new Error(
        `${this.binary.name} has no variable ${variable}; name a --profile that fits this build`,
      );
    return offset;
  }

  private stepOf(step: NonNullable<Value['path']>[number]): string {
    if (typeof step === 'number') return integer(step);
    const layout = this.binary.layout(step.struct);
    const offset = layout?.fields[step.field]?.offset;
    if (!layout || offset === undefined)
      throw new MissingLayout(
        `${this.binary.name} has no debug information for ${step.struct}.${step.field}; install its debug symbols`,
      );
    if (!step.index) return integer(offset);
    return `(${this.value(step.index)} - ${integer(step.first ?? 0)}) * ${layout.size} + ${offset}`;
  }
}
