import { spawnSync } from 'node:child_process';
import { chmodSync, existsSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';

// A global install from a git URL runs this in a clone where npm has installed nothing.
if (!existsSync('node_modules/typescript')) {
  const local = ['--global=false', '--location=project', '--prefix=.'];
  const install = spawnSync('npm', ['ci', '--include=dev', '--ignore-scripts', ...local], {
    stdio: ['ignore', 2, 2],
  });
  if (install.status !== 0) process.exit(1);
}

// Files of sources that have since been deleted must not be packed.
rmSync('dist', { recursive: true, force: true });
const compiler = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const { status } = spawnSync(process.execPath, [compiler], { stdio: ['ignore', 2, 2] });
if (status !== 0) process.exit(1);
chmodSync('dist/cli/main.js', 0o755);
