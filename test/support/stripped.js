import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryDirectory } from './cli.js';

/** A copy of Greenplum as packages ship it, with no symbol table and no debug link. The debug file is out of its reach. */
export function strippedGreenplum() {
  const home = temporaryDirectory();
  chmodSync(home, 0o755);
  for (const part of ['bin', 'lib', 'share'])
    cpSync(join(process.env.GPHOME, part), join(home, part), {
      recursive: true,
      verbatimSymlinks: true,
      filter: (path) => !path.endsWith('.debug'),
    });
  const [binary, debugFile] = [join(home, 'bin/postgres'), join(temporaryDirectory(), 'postgres.debug')];
  execFileSync('objcopy', ['--only-keep-debug', binary, debugFile]);
  execFileSync('objcopy', ['--strip-all', '--remove-section=.gnu_debuglink', binary]);
  return { programs: join(home, 'bin'), debugFile };
}
