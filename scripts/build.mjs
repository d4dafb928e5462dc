import { spawnSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { buildSync } from 'esbuild';

// Files of sources that have since been deleted must not be packed.
rmSync('dist', { recursive: true, force: true });
const compiler = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const { status } = spawnSync(process.execPath, [compiler], { stdio: ['ignore', 2, 2] });
if (status !== 0) process.exit(1);
chmodSync('dist/cli/main.js', 0o755);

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
