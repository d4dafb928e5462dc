import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';
import { usePostgres } from '../support/servers.js';

const world = usePostgres();

async function bundled(...flags) {
  const { stage } = world;
  await createTable(stage);
  const database = (await stage.admin.query('select current_database()')).rows[0].current_database;
  await stage.admin.query(
    `alter database ${database} set enable_hashjoin = off; alter database ${database} set app.jwt_secret = 'hunter2'`,
  );
  const holder = await stage.session('holder', 'begin', 'lock t', "select 'password=hunter2'");
  const reader = await stage.actor('reader');
  await reader.block("select 'Ann Example' from t");
  const directory = temporaryDirectory();
  // For tar, a name with a colon is a file on another host.
  const path = join(directory, 'bug 14:03.tar.gz');
  const args = ['why', String(reader.pid), stage.uri, '--bundle', path];
  expect(await waitgraph([...args, ...flags])).toMatchObject({
    status: 0,
    stderr: `waitgraph: wrote ${path}\n`,
  });
  execFileSync('tar', ['-xzf', '-', '-C', directory], { input: readFileSync(path) });
  const folder = join(directory, 'waitgraph-bundle');
  const files = Object.fromEntries(
    readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'utf8')]),
  );
  const replayed = (await waitgraph(['replay', path])).stdout;
  return { path, args, files, replayed, holder, everything: [...Object.values(files), replayed].join('\n') };
}

test('a bundle has what a bug report needs, with no literal or secret, and replay opens it', async () => {
  const { path, args, files, replayed, holder, everything } = await bundled();
  expect(Object.keys(files)).toEqual(['recording.wgr', 'report.html', 'server.json', 'why.json', 'why.txt']);
  expect(statSync(path).mode & 0o777).toBe(0o600);
  for (const text of [files['why.txt'], files['report.html'], replayed])
    expect(text).toContain(`pid ${holder.pid}`);
  expect(JSON.parse(files['server.json']).servers).toMatchObject([
    {
      version: expect.stringMatching(/^PostgreSQL \d+.* compiled by/),
      settings: { work_mem: '4MB' },
      overrides: [{ role: null, name: 'enable_hashjoin', value: 'off' }],
    },
  ]);
  for (const secret of ['Ann Example', 'hunter2', new URL(world.stage.uri).password])
    expect(everything).not.toContain(secret);
  expect((await waitgraph([...args.slice(0, 2), '--from', path])).stdout).toBe(files['why.txt']);

  truncateSync(path, 200);
  expect(await waitgraph(['replay', path])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('nor a whole bundle'),
  });
});

test('--keep-literals keeps them, but for secrets', async () => {
  const { files, replayed, everything } = await bundled('--keep-literals');
  for (const text of [files['why.txt'], files['report.html'], replayed])
    expect(text).toContain('Ann Example');
  expect(everything).not.toContain('hunter2');
});

test('it replaces no file, and needs a live server', async () => {
  const path = join(temporaryDirectory(), 'notes');
  writeFileSync(path, 'mine');
  const refusal = async (...args) => (await waitgraph(['why', '1', ...args])).stderr;
  expect(await refusal(world.stage.uri, '--bundle', path)).toContain('exists already');
  expect(await refusal(world.stage.uri, '--bundle', `${path}.d/b.tar.gz`)).toContain('cannot write');
  expect(await refusal('--from', path, '--bundle', `${path}.tar.gz`)).toContain('need a live server');
  expect(readFileSync(path, 'utf8')).toBe('mine');
});
