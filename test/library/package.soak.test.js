import { execFile } from 'node:child_process';
import { cpSync, existsSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { SAMPLES } from '../../dist/samples/index.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';
import { usePostgres } from '../support/servers.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const world = usePostgres();

const run = (cwd, program, ...args) =>
  promisify(execFile)(program, args, { cwd }).catch((error) =>
    expect.fail(`${error.message}${error.stdout}`),
  );

const programFor = (uri) => `
import { snapshot, watch, type Report } from 'waitgraph';

const servers = [${JSON.stringify(uri)}];
const report: Report = await snapshot(servers);
const pid: number | null | undefined = report.nodes.find(({ id }) => id === report.findings[0]?.roots[0])?.pid;
console.log(pid);
for await (const { event, nodes } of watch(servers, { signal: AbortSignal.timeout(20_000) })) {
  console.log(event, nodes[0]?.pid);
  break;
}
// @ts-expect-error The types are real ones.
void report.findings[0]?.rots;
`;

test(
  'installed from npm pack, a strict TypeScript program names the root of a queue',
  { timeout: 400_000 },
  async () => {
    // Packing builds afresh, which must not take dist/ away from other tests.
    const [source, project] = [temporaryDirectory(), temporaryDirectory()];
    cpSync(ROOT, source, {
      recursive: true,
      filter: (path) => !['.git', 'dist', 'node_modules'].includes(relative(ROOT, path)),
    });
    symlinkSync(join(ROOT, 'node_modules'), join(source, 'node_modules'));
    const [{ filename }] = JSON.parse(
      (await run(source, 'npm', 'pack', '--json', '--ignore-scripts=false')).stdout,
    );

    writeFileSync(join(project, 'package.json'), '{ "type": "module" }');
    await run(
      project,
      'npm',
      'install',
      '--prefer-offline',
      '--no-audit',
      '--no-fund',
      '--ignore-scripts',
      join(source, filename),
    );
    expect(existsSync(join(project, 'node_modules/@types/pg'))).toBe(false);
    expect(existsSync(join(project, 'node_modules/waitgraph/deploy/waitgraph.service'))).toBe(true);
    const compilerOptions = {
      strict: true,
      skipLibCheck: false,
      module: 'nodenext',
      target: 'es2022',
      types: [],
    };
    writeFileSync(join(project, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
    writeFileSync(join(project, 'why.ts'), programFor(world.stage.uri));
    await run(project, process.execPath, join(ROOT, 'node_modules/typescript/bin/tsc'));

    const { a } = await SAMPLES.find(({ name }) => name === 'lock-queue').stage(world.stage);
    expect(await waitgraph([], {}, { main: join(project, 'why.js') })).toEqual({
      status: 0,
      stdout: `${a.pid}\nopened ${a.pid}\n`,
      stderr: '',
    });
    const command = await waitgraph(
      ['snapshot', world.stage.uri],
      {},
      { main: join(project, 'node_modules/.bin/waitgraph') },
    );
    expect(command.stdout).toContain(`pid ${a.pid}`);
  },
);
