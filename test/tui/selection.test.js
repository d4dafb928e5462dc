import { expect, test } from 'vitest';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { looksOf, recordLooks } from '../support/recordings.js';
import { needsPrograms, usePostgres } from '../support/servers.js';
import { openTerminal } from '../support/terminal.js';

needsPrograms('tmux');
const world = usePostgres();

/** An agent that cannot start leaves a blind spot, which is the only row of a quiet server. */
async function top(stuckAfter = '1h') {
  await createTable(world.stage);
  const noAgent = ['--host', '127.0.0.1', '--agent-command', 'false'];
  const terminal = openTerminal([
    world.stage.uri,
    '--interval',
    '500ms',
    '--stuck-after',
    stuckAfter,
    ...noAgent,
  ]);
  await terminal.shows('> Blind spot');
  return terminal;
}

/** Returns the root. */
async function queue(key, length) {
  const lock = `select pg_advisory_xact_lock(${key})`;
  const root = await world.stage.session(`holder${key}`, 'begin', lock);
  for (let n = 0; n < length; n++) await (await world.stage.actor('web')).block(lock);
  return root;
}

test('the root is selected when a queue forms, and again when it ends and another comes', async () => {
  const terminal = await top();
  for (const [key, length] of [
    [1, 13],
    [2, 2],
  ]) {
    const root = await queue(key, length);
    await terminal.shows(new RegExp(`blocks ${length} sessions.* > pid ${root.pid} is idle`));
    await root.run('commit');
    await terminal.shows('Nothing is stuck');
  }
});

test("a finding takes the selection from a notice's session", async () => {
  const terminal = await top('0s');
  const idler = await world.stage.session('idler', 'begin', 'select from t');
  await terminal.shows(`> pid ${idler.pid}`);
  await terminal.shows(`> pid ${(await queue(1, 2)).pid} is idle`);
});

/** A deadlock comes before any other finding. */
async function deadlock() {
  const lock = (key) => `select pg_advisory_lock(${key})`;
  const [a, b] = await Promise.all(
    [8, 9].map((key) => world.stage.session('knot', "set deadlock_timeout = '1h'", lock(key))),
  );
  await a.block(lock(9));
  await b.block(lock(8));
}

test('a worse finding takes the selection, but the open question stays about the same session', async () => {
  const terminal = await top('0s');
  const root = await queue(1, 1);
  await terminal.shows(`> pid ${root.pid} is idle`);
  terminal.press('t');
  await terminal.shows(`Terminate pid ${root.pid} on`);
  await deadlock();
  await terminal.shows(new RegExp(`^ DEADLOCK .* Terminate pid ${root.pid} on`));
  terminal.press('n');
  await terminal.shows('> ┌─▶ pid');
});

test('the selection stays where the user put it, until a view is chosen', async () => {
  const terminal = await top('0s');
  const root = await queue(1, 1);
  await terminal.shows(`> pid ${root.pid} is idle`);
  terminal.press('Down');
  await terminal.shows('> └─ pid');
  await deadlock();
  await terminal.shows(/^ DEADLOCK .* > └─ pid/);
  terminal.press('1');
  await terminal.shows('> ┌─▶ pid');
});

test("a replay selects each finding's root, forwards and backwards", async () => {
  const looks = [...looksOf(['row-lock', 4], ['lock-queue', 4])];
  const terminal = openTerminal(['replay', recordLooks(looks), '--at', '+2s']);
  const selected = () => /^> pid (\d+) is idle/m.exec(terminal.screen())?.[1];
  await expect.poll(selected).toBeDefined();
  const first = selected();
  terminal.press(']');
  await terminal.shows(new RegExp(`8 of 8 looks .* > pid (?!${first})\\d+ is idle`));
  terminal.press('g', '+2s', 'Enter');
  await expect.poll(selected).toBe(first);
});
