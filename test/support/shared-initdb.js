/** `initdb` takes ten times as long as a copy of what it made, so it runs once for all test files. */
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { findPostgres, ScratchPostgres } from '../../dist/samples/scratch-postgres.js';

class Original extends ScratchPostgres {
  configure() {}
  resume() {}
}

export async function setup({ provide }) {
  if (!findPostgres()) return undefined;
  const original = new Original(findPostgres());
  await original.start();
  provide('initdb', { directory: original.directory, password: original.password });
  return () => original.remove();
}

/** It has the password and the system identifier of every other copy. */
export class CopiedPostgres extends ScratchPostgres {
  constructor(original, settings) {
    super(findPostgres(), settings);
    this.original = original;
    this.password = this.env.PGPASSWORD = original.password;
    writeFileSync(join(this.directory, 'password'), this.password);
  }

  async initialise(name, _flags, settings) {
    await promisify(execFile)('cp', ['-a', join(this.original.directory, name), this.directory]);
    this.configure(name, settings);
  }
}
