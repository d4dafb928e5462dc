import { Option, type Command } from 'commander';
import { textOrJson } from '../options/common.js';
import { lazily } from './lazily.js';

export function addPlan(program: Command): void {
  program
    .command('plan')
    .description('check a Greenplum or Cloudberry plan for hazards that can hang it')
    .argument('[file]', 'the output of EXPLAIN, as text or JSON; - for standard input')
    .option('--server <server>', 'get the plan from this server; with none, the PG* variables apply')
    .option('--query <sql>', 'the statement to plan; it is not run')
    .option('--fold-functions', "let the planner call the query's immutable and stable functions")
    .addOption(textOrJson())
    .addOption(new Option('--fail-on <kind>', 'exit with status 3 on a hazard').choices(['hazard']))
    .action(lazily(async () => (await import('../analysis/plan.js')).plan));
}
