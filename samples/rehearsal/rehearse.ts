import { InputError } from '../../agent/errors.js';
import { readInput } from '../../agent/input-file.js';
import { loadParser } from '../../collector/engines/postgresql/sql/parser.js';
import type { Outcome } from '../../collector/rehearsal/outcome.js';
import { scenarioOf, scriptOf, type Script } from '../../collector/rehearsal/scenario.js';
import { statementsOfFile } from '../../collector/rehearsal/script.js';
import { isSpecFile, readSpec } from '../../collector/rehearsal/spec.js';
import { findPostgres } from '../scratch-postgres.js';
import { dumpSchema } from './dump.js';
import { rehearseMigration } from './migration.js';
import { runPermutations } from './schedules.js';
import { runEachAlone, search, type SearchOptions } from './search.js';
import { Venue } from './venue.js';

const MOST = { bytes: 32 << 20, scripts: 8 };

export interface RehearsalOptions extends SearchOptions {
  /** Files that make the tables and rows, after those of `schemaFrom`. */
  schema?: readonly string[];
  schemaFrom?: string;
  signal?: AbortSignal;
}

/** Rehearses one spec, or some scripts, on a scratch server that is gone when it returns. */
export async function rehearse(files: readonly string[], options: RehearsalOptions): Promise<Outcome> {
  const { schemaFrom, signal } = options;
  const isSpec = files.some(isSpecFile);
  if (files.length === 0 || files.length > (isSpec ? 1 : MOST.scripts))
    throw new InputError(`give one spec, or from 1 to ${MOST.scripts} scripts`);
  await loadParser();
  const readAll = <T>(names: readonly string[], parse: (file: string, text: string) => T): Promise<T[]> =>
    Promise.all(names.map((file) => readInput(file, MOST.bytes, (text) => parse(file, text))));
  const [spec] = await readAll(isSpec ? files : [], readSpec);
  const scripts = await readAll(isSpec ? [] : files, scriptOf);
  const schema = await readAll(options.schema ?? [], statementsOfFile);

  const programs = findPostgres();
  if (!programs)
    throw new Error('no PostgreSQL server program was found; to get one: sudo apt-get install postgresql');
  const dumped =
    schemaFrom === undefined
      ? []
      : statementsOfFile(
          'the schema of the server',
          await dumpSchema(programs, schemaFrom, MOST.bytes, signal),
        );
  signal?.throwIfAborted();
  const venue = new Venue(programs, [dumped, ...schema, spec?.setup ?? []]);
  const interrupt = (): void => void venue.remove();
  signal?.addEventListener('abort', interrupt);
  try {
    if (!spec) return await rehearseScripts(venue, scripts, options);
    return spec.permutations.length > 0
      ? await runPermutations(venue, spec, options)
      : { ...(await search(venue, spec.sessions, options)), rowless: [] };
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener('abort', interrupt);
    await venue.remove();
  }
}

export async function rehearseScripts(
  venue: Venue,
  scripts: Script[],
  options: SearchOptions,
): Promise<Outcome> {
  const { rowless, hangs } = await runEachAlone(venue, scripts);
  return scripts.length === 1 && !hangs
    ? rehearseMigration(venue, scripts[0]!, options.onProgress)
    : { ...(await search(venue, scenarioOf(scripts).sessions, options)), rowless };
}
