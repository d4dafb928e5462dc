import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { explainPid } from '../../../dist/collector/verdict/why.js';
import { EXTERNAL_DEADLOCK } from '../../../dist/samples/programs.js';
import { freePort } from '../../../dist/samples/scratch-directory.js';
import { firstCommand, foundOn, kindsOf, makeFifo, survives } from '../../support/programs.js';
import { apply, useGreenplum, watch } from '../../support/servers.js';

const world = useGreenplum();
const found = (summary) => foundOn(world.stage.uri, summary);

async function read(definition) {
  await world.stage.admin.query(`create external ${definition} format 'text'`);
  return (await world.stage.actor('a')).start("select * from feed where line <> 'private'");
}

async function expectCure(verdict, a, kinds) {
  expect(kindsOf(firstCommand(verdict))).toEqual(kinds);
  await apply(world.stage, firstCommand(verdict));
  expect(await a.outcome).toBeInstanceOf(Error);
}

test.for([
  ['segment 1', 1],
  ['master', -1],
])("an external table's command on %s is the root, and a cancel ends it", async ([place, segment]) => {
  const a = await read(`web table feed(line text) execute 'sleep 600; true' on ${place}`);
  const verdict = await found(/waits for sleep \(pid \d+\), which is asleep/);
  expect(verdict.findings[0].roots).toMatchObject([
    { instance: { segment }, program: { commandLine: 'sleep 600' } },
  ]);
  const programs = verdict.instances.flatMap(({ backends }) =>
    backends.flatMap(({ process }) => process?.outside?.programs ?? []),
  );
  expect(programs.map(({ commandLine }) => commandLine)).toEqual(['sh -c sleep 600; true', 'sleep 600']);
  await expectCure(verdict, a, ['cancel']);
});

test.for(['segment 1', 'master'])(
  'a command on %s that ignores a cancel is ended otherwise',
  async (place) => {
    const a = await read(`web table feed(line text) execute 'trap "" INT; sleep 600; true' on ${place}`);
    const verdict = await found(/waits for sleep/);
    expect(await survives(world.stage, a, 'cancel')).toBe(true);
    await expectCure(verdict, a, place === 'master' ? ['terminate'] : ['terminate', 'kill', 'kill']);
  },
);

test.for(['', 'on segment'])('COPY FROM PROGRAM %s is one finding', async (where) => {
  await world.stage.admin.query('create table lines(line text) distributed randomly');
  const a = (await world.stage.actor('a')).start(`copy lines from program 'sleep 600 # <SEGID>' ${where}`);
  await expectCure(await found(/waits for sleep/), a, ['cancel']);
});

test('an external table whose psql wants the locked table is a deadlock', async () => {
  const { a } = await EXTERNAL_DEADLOCK.stage(world.stage);
  const verdict = await found(/wait for each other/);
  expect(verdict.findings[0]).toMatchObject({
    kind: 'deadlock',
    engineResponse: 'Greenplum will not detect this.',
  });
  await expectCure(verdict, a, ['cancel']);
});

test('a gpfdist that waits for its FIFO is followed there, and the finding stands still', async ({
  skip,
}) => {
  const gpfdist = join(world.server.programs, 'gpfdist');
  skip(!existsSync(gpfdist), 'this Greenplum was built without gpfdist');
  const [path, port] = [makeFifo(world.server, 'rows'), await freePort()];
  const writer = spawn('sh', ['-c', 'exec sleep 600 >"$0"', path]);
  const server = spawn(gpfdist, ['-b', '127.0.0.1', '-p', port, '-d', world.server.directory], {
    stdio: 'ignore',
  });
  onTestFinished(() => [writer, server].forEach((one) => one.kill('SIGKILL')));
  const a = await read(`table feed(line text) location ('gpfdist://127.0.0.1:${port}/rows')`);
  const verdict = await found(new RegExp(`waits for sleep \\(pid ${writer.pid}\\)`));
  const waits = explainPid(verdict, a.pid)[0].chain.map(({ wait }) => wait?.what);
  expect(waits.join('\n')).toMatch(
    new RegExp(`gpfdist \\(pid ${server.pid}\\) at 127.0.0.1:${port}\n.*FIFO ${path}`),
  );
  await watch(world.stage.uri, async (monitor) => {
    await monitor.snapshot();
    for (let look = 0; look < 12; look++, await sleep(500))
      expect((await monitor.next()).findings).toHaveLength(1);
  });
  await expectCure(verdict, a, ['cancel']);
});
