import { spawnSync } from 'node:child_process';
import { chmodSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { buildSync } from 'esbuild';

// Files of sources that have since been deleted must not be packed.
rmSync('dist', { recursive: true, force: true });
const compiler = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const { status } = spawnSync(process.execPath, [compiler], { stdio: ['ignore', 2, 2] });
if (status !== 0) process.exit(1);
// The agent as one file, so that a host needs nothing but Node.
buildSync({
  entryPoints: ['dist/agent/remote/main.js'],
  outfile: 'dist/waitgraph-agent.cjs',
  bundle: true,
  minify: true,
  platform: 'node',
  target: 'node20',
  external: ['pg-native'],
  // Only a default that the one-file agent overrides uses import.meta.
  logOverride: { 'empty-import-meta': 'silent' },
});

// Loading a hundred modules one by one would take longer than a snapshot's own work.
const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const NEEDED_AT_START = ['commander', 'pg', 'string-width'];
buildSync({
  // A hold looks for its guardian beside itself.
  entryPoints: { main: 'dist/cli/main.js', 'guardian-main': 'dist/agent/hold/guardian-main.js' },
  outdir: 'dist/cli',
  allowOverwrite: true,
  chunkNames: 'part-[hash]',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  external: [...Object.keys(dependencies).filter((name) => !NEEDED_AT_START.includes(name)), 'pg-native'],
  banner: {
    js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
  },
});
chmodSync('dist/cli/main.js', 0o755);
