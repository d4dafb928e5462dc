import { spawnSync } from 'node:child_process';
import { chmodSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { buildSync } from 'esbuild';
import { bundleCommand } from './bundle-command.mjs';

// Files of sources that have since been deleted must not be packed.
rmSync('dist', { recursive: true, force: true });
const compiler = createRequire(import.meta.url).resolve('typescript/bin/tsc');
// `npm run typecheck` checks the types. To do it here too would double the time of each first start.
const { status } = spawnSync(process.execPath, [compiler, '--noCheck'], { stdio: ['ignore', 2, 2] });
if (status !== 0) process.exit(1);
const BUNDLE = {
  bundle: true,
  minify: true,
  platform: 'node',
  target: 'node20',
  banner: {
    js: "'use strict'; const bundleUrl = typeof __filename === 'string' && require('node:url').pathToFileURL(__filename).href;",
  },
  // To tell whether it runs on Cloudflare, pg makes a Response, which loads all of fetch.
  define: { 'import.meta.url': 'bundleUrl', Response: 'undefined' },
};

// The agent as one file, so that a host needs nothing but Node.
buildSync({
  ...BUNDLE,
  entryPoints: ['dist/agent/remote/main.js'],
  outfile: 'dist/waitgraph-agent.cjs',
  external: ['pg-native', 'mysql2'],
});

// Loading a hundred modules one by one would take longer than a snapshot's own work.
const { bin, dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const BUNDLED = ['commander', 'pg', 'string-width'];
const external = [...Object.keys(dependencies).filter((name) => !BUNDLED.includes(name)), 'pg-native'];
await bundleCommand('dist/cli/main.js', bin.waitgraph, { ...BUNDLE, external });
chmodSync(bin.waitgraph, 0o755);
