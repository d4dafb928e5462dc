import { InputError } from '../../agent/errors.js';
import { listedLines, planInJsonReport } from './listing.js';
import { readJsonPlans } from './read-json.js';
import { readTextPlans } from './read-text.js';
import { checkInputs, NodeMaker, type Plan } from './tree.js';
import { unwrap } from './unwrap.js';

const MAX_LINES = 1_000_000;

/** Every plan in a paste of text or JSON EXPLAIN output. There is at least one. */
export function readPlans(input: string): Plan[] {
  if (input.trim() === '') throw new InputError('the input is empty, so it is not a plan');
  if (input.split(/\r?\n|\r/, MAX_LINES + 1).length > MAX_LINES)
    throw new InputError(`the plan is too large: the limit is ${MAX_LINES} lines`);
  const lines = unwrap(planInJsonReport(input) ?? input);
  const maker = new NodeMaker();
  const isJson = lines.some(({ text }) => /(^ *|[{,] ?)"Plan" *:/.test(text));
  const listed = isJson ? [] : readTextPlans(listedLines(lines), maker);
  const plans = listed.length > 0 ? listed : (isJson ? readJsonPlans : readTextPlans)(lines, maker);
  if (plans.length === 0) throw new InputError(`this is not a plan: ${whatItIs(input)}`);
  for (const plan of plans) {
    plan.nodes.forEach(checkInputs);
    if (plan.nodes.some(({ title }) => /^Sequence\b/.test(title))) plan.optimizer ??= 'orca';
  }
  return plans;
}

function whatItIs(input: string): string {
  if (/<Node-Type>|Node Type: "/.test(input))
    return 'XML and YAML are not read; use EXPLAIN in text or JSON format';
  if (/^(explain|select|with|insert|update|delete)\s/i.test(input.trimStart()))
    return 'it looks like SQL; give the output of EXPLAIN, or use --server and --query';
  return 'expected the output of EXPLAIN, as text or JSON';
}
