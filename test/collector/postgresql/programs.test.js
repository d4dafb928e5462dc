import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { pipeSleepOf, pipeSleepWithoutPtrace } from '../../../dist/agent/host/proc/sleeping-on.js';
import { LookRedactor } from '../../../dist/collector/text/redact.js';
import { explainPid } from '../../../dist/collector/verdict/why.js';
import { PROGRAM_SAMPLES, psqlCommand } from '../../../dist/samples/programs.js';
import { report } from '../../../dist/tui/reports/formats.js';
import { waitgraph } from '../../support/cli.js';
import { firstCommand, foundOn, kindsOf, makeFifo, survives } from '../../support/programs.js';
import { apply, hostPid, shapes, snapshot, useFreezer, usePostgres, watch } from '../../support/servers.js';

const world = usePostgres();
const freeze = useFreezer();
const found = (summary) => foundOn(world.stage.uri, summary);
const start = async (sql) => (await world.stage.actor('a')).start(sql);
const fromProgram = (command) => start(`copy lines from program ${pg.escapeLiteral(command)}`);
const MANY = "(select repeat('x', 100) from generate_series(1, 100000))";

beforeEach(() => world.stage.admin.query('create table lines(line text)'));

/** The statement fails, and none of its rows stay. One that had none can end before it sees its signal. */
async function expectCure(verdict, a, kinds, { hadNoRows = false } = {}) {
  const remedy = firstCommand(verdict);
  expect(kindsOf(remedy)).toEqual(kinds);
  await apply(world.stage, remedy);
  const outcome = await a.outcome;
  if (hadNoRows) expect(remedy.loses).toContain('may still report success');
  else expect(outcome).toBeInstanceOf(Error);
  expect((await world.stage.admin.query('select from lines')).rowCount).toBe(0);
}

test('a pipeline is followed to the program that hangs, in every output, and a cancel ends it', async () => {
  const { a, b } = await PROGRAM_SAMPLES[0].stage(world.stage);
  const verdict = await found(/^pid \d+ \(import\) waits for sleep \(pid \d+\), which is asleep, and 1 more/);
  expect(shapes(verdict, { a, b })).toEqual([
    { kind: 'blocked', roots: ['program'], blocked: ['a', 'b', 'program'] },
  ]);
  const { pid } = verdict.findings[0].roots[0].program;
  expect(execFileSync('ps', ['-o', 'args=', '-p', String(pid)], { encoding: 'utf8' })).toBe('sleep 86400\n');
  const nodeIn = (options) =>
    JSON.parse(report(verdict, { format: 'json', ...options })).nodes.find((node) => node.pid === pid);
  expect(nodeIn({})).toMatchObject({ kind: 'program', commandLine: 'sleep ?' });
  expect(nodeIn({ keepLiterals: true }).commandLine).toBe('sleep 86400');
  const { stdout } = await waitgraph(['why', String(b.pid), world.stage.uri]);
  expect(stdout).toMatch(/waits for cat \(pid \d+\) to write[^]*sleep \(pid \d+\) is asleep\s+sleep 86400/);
  await expectCure(verdict, a, ['cancel']);
  expect(await b.outcome).toBeNull();
});

test.for([
  ['that does not read', `copy ${MANY} to program 'sleep 600'`, /to read from its pipe/],
  ['that does not exit', "copy (select 1) to program 'cat >/dev/null; sleep 600'", /to end/],
  [
    'behind timeout and two shells',
    `copy lines from program 'bash -c "timeout --foreground 600 sleep 600 >/dev/null; true"'`,
    /to write/,
  ],
  [
    'of file_fdw',
    `create extension file_fdw; create server files foreign data wrapper file_fdw;
      create foreign table feed(line text) server files options (program 'sleep 600'); select * from feed`,
    /to write/,
  ],
])('a program %s is the root, and a cancel ends it', async ([, sql, what]) => {
  const a = await start(sql);
  const verdict = await found(/waits for sleep/);
  expect(explainPid(verdict, a.pid)[0].summary).toMatch(what);
  await expectCure(verdict, a, ['cancel']);
});

test.for([
  ['ignores SIGINT', 'trap "" INT; echo 1; sleep 600', ['terminate']],
  [
    'ignores both signals',
    'trap "" INT TERM; echo 1; sleep 600 | cat',
    ['terminate', 'kill', 'kill', 'kill'],
  ],
  ['has left the process group', 'echo 1; setsid sleep 600 &', ['terminate', 'kill']],
])('for a program that %s, no cancel is advised, as none works', async ([, command, kinds]) => {
  const a = await fromProgram(command);
  const verdict = await found(/waits for sleep/);
  expect(await survives(world.stage, a, 'cancel')).toBe(true);
  await expectCure(verdict, a, kinds);
});

test('a kill does nothing to a later process with the same pid', async () => {
  const a = await fromProgram('echo 1; setsid sleep 600 &');
  const verdict = await found(/waits for sleep/);
  const other = spawn('sleep', ['600']);
  onTestFinished(() => other.kill());
  const { text } = firstCommand(verdict).commands[1];
  const { pid } = verdict.findings[0].roots[0].program;
  expect(() =>
    execFileSync('sh', ['-c', text.replaceAll(new RegExp(`(?<=/|TERM )${pid}\\b`, 'g'), other.pid)]),
  ).toThrow();
  await expectCure(verdict, a, ['terminate', 'kill']);
});

test('a kill of several programs fails if it is refused, and not if they have gone', async ({ skip }) => {
  skip(process.getuid() !== 0, 'becoming another user needs root');
  const a = await fromProgram('trap "" INT TERM; echo 1; sleep 600 | cat');
  const verdict = await found(/waits for sleep/);
  const { text } = firstCommand(verdict).commands[1];
  const asStranger = () => spawnSync('sh', ['-c', text], { uid: 54321, encoding: 'utf8' });
  expect(asStranger()).toMatchObject({ status: 1, stderr: expect.stringContaining('not permitted') });
  await expectCure(verdict, a, ['terminate', 'kill', 'kill', 'kill']);
  await expect.poll(asStranger).toMatchObject({ status: 0, stderr: '' });
});

test('an agent sees the same', async () => {
  const a = await fromProgram('sleep 600 | cat');
  await expectCure(await foundOn(world.stage.uri, /waits for sleep/, { agentCommand: 'node {agent}' }), a, [
    'cancel',
  ]);
});

test('a stopped program is resumed, which loses nothing', async () => {
  const a = await fromProgram('kill -STOP $$; echo 1');
  const [remedy] = (await found(/which is stopped/)).findings[0].remedies;
  expect(remedy.loses).toBe('nothing');
  await apply(world.stage, remedy);
  expect(await a.outcome).toBeNull();
});

describe('FIFOs', () => {
  test.for(['from', 'to'])('COPY %s one that nobody opens names it; no signal works alone', async (way) => {
    const path = makeFifo(world.server, `it's  $(a) é ${way}`);
    const a = await start(`copy lines ${way} ${pg.escapeLiteral(path)}`);
    const verdict = await found(/has nobody at its other end/);
    expect(verdict.headline).toContain(path);
    expect(await survives(world.stage, a, 'terminate')).toBe(true);
    await expectCure(verdict, a, ['terminate', 'open'], { hadNoRows: true });
  });

  test('a writer that has gone quiet is named, and its half of the data is not committed', async () => {
    const path = makeFifo(world.server, 'quiet');
    const writer = spawn('sh', ['-c', 'exec >"$0"; echo 1; exec sleep 600', path]);
    onTestFinished(() => writer.kill());
    const a = await start(`copy lines from '${path}'`);
    const verdict = await found(new RegExp(`waits for sleep \\(pid ${writer.pid}\\)`));
    expect(explainPid(verdict, a.pid)[0].summary).toContain(`the FIFO ${path}`);
    await expectCure(verdict, a, ['terminate', 'kill']);
  });

  test('one that a program opens is followed too, and there a cancel works', async () => {
    const a = await fromProgram(`cat ${makeFifo(world.server, 'inner')}`);
    await expectCure(await found(/FIFO .*inner, which has nobody/), a, ['cancel']);
  });
});

describe('a program that is a client', () => {
  test('closes a cycle, and the remedy breaks it', async () => {
    const { a } = await PROGRAM_SAMPLES[1].stage(world.stage);
    const [finding] = (await found(/wait for each other through a program/)).findings;
    expect(finding.cycle.map(({ kind }) => kind).sort()).toEqual(['backend', 'backend', 'program']);
    expect(finding.engineResponse).toBe('PostgreSQL will not detect this.');
    expect(finding.remedies[0].action).toMatchObject({ kind: 'cancel', pid: a.pid });
    await apply(world.stage, finding.remedies[0]);
    expect(await a.outcome).toBeInstanceOf(Error);
  });

  test('passes the blame on to the session in its way, over a Unix socket too', async () => {
    await world.stage.admin.query('create table other(id int)');
    const holder = await world.stage.session('holder', 'begin', 'lock other');
    const a = await fromProgram(
      psqlCommand(world.stage, 'table other').replace('127.0.0.1', world.server.directory),
    );
    const verdict = await found(/\(holder\) is idle in a transaction .* blocks 2 sessions/);
    expect(explainPid(verdict, a.pid)[0].chain.at(-1).backend.pid).toBe(holder.pid);
    await apply(world.stage, firstCommand(verdict));
    expect(await a.outcome).toBeNull();
  });
});

test.for([
  ['is busy', 'nice sh -c "while :; do :; done" | cat'],
  ['writes slowly', 'bash -c "while echo 1; do read -t 0.1 <> <(:); done"'],
  ['writes to a file of its own', 'while :; do echo 1 >/dev/null; sleep 0.1; done'],
])('a program that %s is no finding', async ([, command]) => {
  const a = await fromProgram(command);
  await watch(world.stage.uri, async (monitor) => {
    await expect
      .poll(async () => explainPid(await monitor.next(), a.pid)[0].summary)
      .toMatch(/working with a program/);
    for (let look = 0; look < 2; look++) {
      await sleep(500);
      expect((await monitor.next()).findings).toEqual([]);
    }
  });
});

test.for([
  'sh -c "sleep 600; : password=hunter2"',
  'sh -c "sleep 600; : mysql -phunter2"',
  'sh -c "sleep 600; : https://me:hunter2@example.com/"',
  'TOKEN=hunter2; sh -c "sleep 600; : $TOKEN"',
])('no output or recording has the secret in %s', async (command) => {
  await world.stage.admin.query(`create extension file_fdw; create server files foreign data wrapper file_fdw;
    create foreign table feed(line text) server files options (program ${pg.escapeLiteral(command)})`);
  const { pid } = await start('table feed');
  const verdict = await found(/waits for sleep/);
  const look = { takenAt: verdict.takenAt, instances: verdict.instances };
  const { programs } = look.instances[0].backends.find((backend) => backend.pid === pid).process.outside;
  expect(programs.map((program) => readFileSync(`/proc/${program.pid}/cmdline`)).join()).toContain('hunter2');
  expect(JSON.stringify(look)).not.toContain('hunter2');
  for (const format of ['text', 'json', 'html', 'dot'])
    expect(report(verdict, { format, keepLiterals: true })).not.toContain('hunter2');
  expect(JSON.stringify(new LookRedactor(true).redact(look))).not.toContain('hunter2');
});

test('a recording keeps arguments only with its literals', async () => {
  await fromProgram('sleep 612');
  const { takenAt, instances } = await found(/waits for sleep/);
  const recorded = (keep) => JSON.stringify(new LookRedactor(keep).redact({ takenAt, instances }));
  expect(recorded(true)).toContain('"commandLine":"sleep 612"');
  expect(recorded(false)).not.toContain('sleep 612');
});

test('without ptrace, the pipe is among the candidates', async () => {
  const a = await fromProgram('sleep 600');
  await found(/waits for sleep/);
  expect(pipeSleepWithoutPtrace(hostPid(a.pid), 3, 'pipe_read').links).toEqual(
    expect.arrayContaining(pipeSleepOf(hostPid(a.pid), 3).links),
  );
});

test('an idle session that is stopped is shown as stopped', async () => {
  const a = await world.stage.actor('a');
  const thaw = freeze(hostPid(a.pid));
  const { blindSpots } = await snapshot(world.stage.uri).finally(thaw);
  expect(blindSpots).toMatchObject([{ fix: `resume it: kill -CONT ${hostPid(a.pid)}` }]);
});
