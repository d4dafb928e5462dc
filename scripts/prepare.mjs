// npm runs this before it packs the project, also in the temporary clone of an install from a git URL.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, realpathSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';

// With --global, npm passes the flag on to its own set-up of the clone. That installs no build tools there,
// and makes the package's directory a link to the clone, which it then deletes.
if (!existsSync('node_modules/typescript')) {
  const flags = ['--include=dev', '--ignore-scripts', '--global=false', '--location=project', '--prefix=.'];
  if (spawnSync('npm', ['ci', ...flags], { stdio: ['ignore', 2, 2] }).status !== 0) process.exit(1);
}
await import('./build.mjs');

const installedAt = join(process.env.npm_config_global_prefix ?? '/', 'lib/node_modules/waitgraph');
if (
  /_cacache\/tmp\/git-clone/.test(process.cwd()) &&
  existsSync(installedAt) &&
  realpathSync(installedAt) === process.cwd()
) {
  unlinkSync(installedAt);
  mkdirSync(installedAt);
}
