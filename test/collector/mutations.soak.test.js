import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { temporaryDirectory } from '../support/cli.js';
import { needsPrograms } from '../support/servers.js';

const RUNNER = fileURLToPath(new URL('../support/mutate.js', import.meta.url));

needsPrograms('gcc');

test.for(['recordings', 'observations', 'plans', 'profiles', 'ELF', 'query text'])(
  'mutated %s are read or refused, within a minute and 300 MB',
  (kind) => {
    const { status, stdout, stderr } = spawnSync(
      process.execPath,
      ['--max-old-space-size=300', RUNNER, kind, temporaryDirectory()],
      { encoding: 'utf8', timeout: 60_000 },
    );
    expect([status, stderr]).toEqual([0, '']);
    const { accepted, refused, crashes } = JSON.parse(stdout);
    expect(crashes).toEqual([]);
    expect(Math.min(accepted, refused)).toBeGreaterThan(0);
  },
);
