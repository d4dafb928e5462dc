// npm runs this before it packs the project, also in the temporary clone of an install from a git URL.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';

// With --global, npm passes the flag on to its own set-up of the clone. That installs no build tools there,
// and unless told otherwise leaves the installed package as a link to the clone, which it then deletes.
const { npm_config_global: isGlobal, npm_config_install_links: copiesLinks } = process.env;
if (isGlobal === 'true' && copiesLinks !== 'true' && process.cwd().includes('git-clone')) {
  console.error(
    'To install globally from a git URL, add --install-links: without it npm leaves a broken link.',
  );
  process.exit(1);
}
if (!existsSync('node_modules/typescript')) {
  const flags = ['--include=dev', '--ignore-scripts', '--global=false', '--location=project', '--prefix=.'];
  if (spawnSync('npm', ['ci', ...flags], { stdio: ['ignore', 2, 2] }).status !== 0) process.exit(1);
}
await import('./build.mjs');
