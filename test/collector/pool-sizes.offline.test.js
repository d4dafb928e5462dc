import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { readConsole } from '../../dist/agent/engines/pgbouncer/console.js';
import { PoolReader } from '../../dist/agent/engines/pgbouncer/pools.js';
import { sizesOf } from '../../dist/agent/engines/pgbouncer/sizes.js';

/** PgBouncer 1.24.1's answers. Only `ann` has a pool_size (9) and a reserve (5), and the pool of `postgres` is full at 2. */
const ANSWERS = JSON.parse(readFileSync(new URL('pgbouncer-1.24.1.json', import.meta.url), 'utf8'));

async function poolAs(versionNumber) {
  const client = { query: async (text) => ({ rows: ANSWERS[text.replace('show ', '')] }) };
  return new PoolReader().next(await readConsole({ client, engine: { versionNumber } })).pools[0];
}

test('sizes that 1.24 carries over from the user before are not believed, and those of 1.26 are', async () => {
  expect(await poolAs(12400)).toMatchObject({ user: 'postgres', size: 2, reserve: 0, isSizeInferred: true });
  expect(await poolAs(12600)).toMatchObject({ size: 9, reserve: 5 });
});

test.for([
  [9, 2, 2, 2],
  [9, 2, 3, 9],
  [9, 2, 12, 9],
  [1, 4, 3, 4],
  [0, 2, 2, 2],
  [0, 2, 3, 0],
])(
  'with %i in doubt and %i for the database, a pool of %i connections has the size %i',
  ([own, pool_size, servers, size]) => {
    const user = { pool_size: `  ${own}`, repeats: { pool_size: true } };
    expect(sizesOf({ pool_size }, user, servers).size).toBe(size);
  },
);
