import { randomUUID } from 'node:crypto';
import { createWriteStream, lstatSync, realpathSync, renameSync, rmSync, statSync } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { InputError } from '../../agent/errors.js';
import { reasonOf } from '../../collector/recording/parts.js';
import { OWNER_ONLY } from '../../collector/recording/writer.js';

export interface OutputOptions {
  output?: string;
  overwrite?: boolean;
}

/** Prints, or writes a file that appears whole or not at all. `inputs` are never replaced: their paths, and what each is. */
export async function writeOutput(
  text: AsyncIterable<string>,
  { output: path, overwrite }: OutputOptions,
  inputs: { path: string; what: string }[],
): Promise<void> {
  if (path === undefined || path === '-') return pipeline(text, process.stdout, { end: false });
  let draft: string | undefined;
  try {
    const existing = statSync(path, { throwIfNoEntry: false });
    if (existing && !existing.isFile()) return await pipeline(text, createWriteStream(path));
    const same =
      existing &&
      inputs.find((input) => {
        const stat = statSync(input.path, { throwIfNoEntry: false });
        return stat?.dev === existing.dev && stat.ino === existing.ino;
      });
    if (same) throw new InputError(`${path} is the ${same.what} itself`);
    if (!overwrite && lstatSync(path, { throwIfNoEntry: false }))
      throw new InputError(`${path} exists already; give another name, or --overwrite`);
    const target = existing ? realpathSync(path) : path;
    draft = `${target}.${randomUUID().slice(0, 8)}.tmp`;
    await pipeline(text, createWriteStream(draft, { flags: 'wx', mode: OWNER_ONLY }));
    renameSync(draft, target);
  } catch (error) {
    if (draft) rmSync(draft, { force: true });
    throw error instanceof Error && 'errno' in error
      ? new Error(`cannot write ${path}: ${reasonOf(error)}`)
      : error;
  }
}
