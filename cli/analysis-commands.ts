import { Option, type Command } from 'commander';
import type { LocksOptions } from './locks.js';
import type { PlanOptions } from './plan.js';

const format = (): Option =>
  new Option('--format <format>', 'what to print').choices(['text', 'json']).default('text');

export function addAnalysisCommands(program: Command): void {
  program
    .command('plan')
    .description('check a Greenplum or Cloudberry plan for hazards that can hang it')
    .argument('[file]', 'the output of EXPLAIN, as text or JSON; - for standard input')
    .option('--server <server>', 'get the plan from this server; with none, the PG* variables apply')
    .option('--query <sql>', 'the statement to plan; it is not run')
    .option('--fold-functions', "let the planner call the query's immutable and stable functions")
    .addOption(format())
    .addOption(new Option('--fail-on <kind>', 'exit with status 3 on a hazard').choices(['hazard']))
    .action(async (file: string | undefined, options: PlanOptions) =>
      (await import('./plan.js')).plan(file, options),
    );

  const locks = program
    .command('locks')
    .description('say whether two statements or lock modes block each other')
    .usage('[options] [first] [second] | dml | solve [file]')
    .argument('[first]', 'a lock mode, a statement or a class of DML; with none, list them')
    .argument('[second]', 'another')
    .addOption(
      new Option('--engine <engine>', 'answer for this engine only').choices(['postgresql', 'greenplum']),
    )
    .addOption(
      new Option('--detector <state>', "Greenplum's global deadlock detector").choices(['on', 'off']),
    )
    .addOption(format())
    .configureHelp({ showGlobalOptions: true })
    .action(async (first: string | undefined, second: string | undefined, options: LocksOptions) =>
      (await import('./locks.js')).locks(first, second, options),
    );
  locks
    .command('dml')
    .description('show which classes of Greenplum DML must be serialised')
    .action(async () => (await import('./locks.js')).dml(locks.opts()));
  locks
    .command('solve')
    .description('find every assignment of lock modes with exactly the wanted conflicts')
    .argument('[file]', 'a conflict table, or - for standard input; with none, the classes of DML')
    .action(async (file: string | undefined) => (await import('./locks.js')).solveTable(file, locks.opts()));
}
