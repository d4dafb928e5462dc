import { resolveTarget } from '../../agent/engines/postgresql/connect/target.js';
import { InputError } from '../../agent/errors.js';
import { explain } from '../../agent/engines/postgresql/sql/explain.js';
import { checkPlan, type PlanCheck } from '../../collector/plans/check.js';
import { readPlans } from '../../collector/plans/read.js';
import { MAX_PLAN_BYTES } from '../../collector/plans/tree.js';
import { hasSignOfSecret, maskPlan, redactLiterals } from '../../collector/text/redact.js';
import { planJson, planText } from '../../tui/reports/plan.js';
import { readInput } from '../../agent/input-file.js';
import { EXIT } from '../io/process.js';

interface PlanOptions {
  format: 'text' | 'json';
  failOn?: 'hazard';
  server?: string;
  query?: string;
  foldFunctions?: boolean;
}

export async function plan(file: string | undefined, options: PlanOptions): Promise<void> {
  const { server, query, foldFunctions = false } = options;
  if (query === undefined && server !== undefined) throw new InputError('--server needs --query');
  if (query !== undefined && file !== undefined) throw new InputError('give a file or --query, not both');
  if ((query ?? file) === undefined && process.stdin.isTTY)
    throw new InputError(
      'give a file with the output of EXPLAIN, - for standard input, or --server and --query',
    );
  const fetched = query === undefined ? undefined : await fetchPlan(server ?? '', query, foldFunctions);
  const plans =
    fetched === undefined ? await readInput(file ?? '-', MAX_PLAN_BYTES, readPlans) : readPlans(fetched);
  const checks = plans.map(checkPlan);
  const listing = fetched && maskPlan(fetched, query!);
  process.stdout.write((options.format === 'json' ? planJson : planText)(checks, listing));
  if (options.failOn && checks.some(({ hazards }) => hazards.length > 0)) process.exitCode = EXIT.matched;
}

async function fetchPlan(server: string, query: string, foldFunctions: boolean): Promise<string> {
  const target = resolveTarget(server);
  try {
    return await explain(target, query, foldFunctions);
  } catch (error) {
    // The server quotes what it cannot take, which may be a literal.
    if (error instanceof InputError && hasSignOfSecret(query))
      error.message = error.message.replace(/"(.*)"/s, (quoted, text: string) =>
        redactLiterals(query).includes(text) ? quoted : '?',
      );
    throw error;
  }
}

/** The one plan in a file, for `snapshot --plan`. */
export const readPlanFile = (file: string): Promise<PlanCheck> =>
  readInput(file, MAX_PLAN_BYTES, (text) => {
    const plans = readPlans(text);
    if (plans.length > 1)
      throw new InputError(`it holds ${plans.length} plans; give only that of the hung query`);
    return checkPlan(plans[0]!);
  });
