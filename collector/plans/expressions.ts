import type { PlanNode } from './tree.js';

interface SubplanUse {
  /** The detail that calls it: `Filter`, `Output`. */
  detail: string;
  /** A row can come out of the node without it having run. */
  optional: boolean;
  /** It is in a function's arguments, and so perhaps an aggregate's. */
  inCall: boolean;
}

/** Details are evaluated in this order, and the rest after them. */
const EARLY = [/Cond$|^One-Time/, /^Join Filter$/, /^Filter$/];
const TOKENS = /'[^']*'|"[^"]*"\(?|SubPlan \d+|\w+\(?|[(),]/g;

/** How a node calls its subplans, in the order of evaluation. Without VERBOSE, those of the select list are missing. */
export function subplanUses({ details }: PlanNode): Map<string, SubplanUse> {
  const rank = (key: string): number => [...EARLY, /^/].findIndex((pattern) => pattern.test(key));
  const uses = new Map<string, SubplanUse>();
  for (const [detail, text] of [...details].sort(([a], [b]) => rank(a) - rank(b))) {
    const groups = [{ opener: '', optional: text.includes(') FILTER (WHERE '), inCall: false }];
    for (const [token] of text.matchAll(TOKENS)) {
      const group = groups.at(-1)!;
      if (token.endsWith('(') || token === 'CASE') {
        const inCall = group.inCall || (token !== '(' && token !== 'CASE');
        groups.push({ opener: token, optional: group.optional, inCall });
      } else if (token === ')' || token === 'END') {
        if (groups.length > 1) groups.pop();
      } else if (token.startsWith('SubPlan ')) {
        if (!uses.has(token)) uses.set(token, { detail, optional: group.optional, inCall: group.inCall });
      } else if (token === 'WHERE') {
        group.inCall = true;
      } else {
        // A row that fails an earlier term of a filter's own AND does not come out.
        const skipsRest =
          token === 'AND' ? detail === 'Output' || groups.length > 2 : token === 'OR' || token === 'THEN';
        group.optional ||= skipsRest || (token === ',' && group.opener === 'COALESCE(');
      }
    }
  }
  return uses;
}

const NAME = String.raw`(?:"[^"]{0,200}")+|[\p{L}_][\p{L}\d_$]*`;
const TARGET = new RegExp(String.raw` on (?:(?:${NAME})\.)?(${NAME})(?: (${NAME}))?`, 'u');
const COLUMN = new RegExp(String.raw`'[^']*'|(${NAME})(?:\.(${NAME})(\()?)?`, 'gu');

/** JSON gives a keyword without the quotes that expressions put around it. */
const bare = (name: string): string => name.replaceAll('"', '');

/** The name by which expressions refer to a scan's columns. */
export function aliasOf({ title }: PlanNode): string | undefined {
  const [, relation, alias = relation] =
    (/ Scan /.test(title) && !title.includes('Bitmap Index') && TARGET.exec(title)) || [];
  return alias && bare(alias);
}

/** The qualified columns in a node's expressions, each with the alias that qualifies it. */
export function columnsOf({ details }: PlanNode): Map<string, string> {
  const columns = new Map<string, string>();
  for (const text of details.values())
    for (const [column, alias, field, call] of text.matchAll(COLUMN))
      if (alias && field && !call) columns.set(column, bare(alias));
  return columns;
}
