import { Option, type Command } from 'commander';
import { SETUP_ENGINES } from '../../collector/lock-levels/setups.js';
import { textOrJson } from '../options/common.js';
import { lazily } from './lazily.js';

export function addLocks(program: Command): void {
  const locks = program
    .command('locks')
    .description('say whether two statements or lock modes block each other')
    .usage('[options] [first] [second] | dml | solve [file]')
    .argument('[first]', 'a lock mode, a statement or a class of DML; with none, list them')
    .argument('[second]', 'another')
    .addOption(new Option('--engine <engine>', 'answer for this engine only').choices(SETUP_ENGINES))
    .addOption(
      new Option('--detector <state>', "Greenplum's global deadlock detector").choices(['on', 'off']),
    )
    .addOption(textOrJson())
    .configureHelp({ showGlobalOptions: true })
    .action(lazily(async () => (await import('../analysis/locks.js')).locks));
  locks
    .command('dml')
    .description('show which classes of Greenplum DML must be serialised')
    .action(async () => (await import('../analysis/locks.js')).dml(locks.opts()));
  locks
    .command('solve')
    .description('find every assignment of lock modes with exactly the wanted conflicts')
    .argument('[file]', 'a conflict table, or - for standard input; with none, the classes of DML')
    .action(async (file: string | undefined) =>
      (await import('../analysis/locks.js')).solveTable(file, locks.opts()),
    );
}
