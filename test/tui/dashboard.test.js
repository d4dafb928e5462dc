import { readdirSync } from 'node:fs';
import { getPriority } from 'node:os';
import { describe, expect, test } from 'vitest';
import { SAMPLES } from '../../dist/samples/index.js';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { ScratchPostgres } from '../../dist/samples/scratch-postgres.js';
import { startWaitgraph, temporaryDirectory } from '../support/cli.js';
import { needsPrograms, usePostgres } from '../support/servers.js';
import { openTerminal } from '../support/terminal.js';

needsPrograms('tmux');

describe('on a live server', () => {
  const world = usePostgres();
  const stage = (name) => SAMPLES.find((sample) => sample.name === name).stage(world.stage);
  const top = (args = [], env) =>
    openTerminal([world.stage.uri, '--interval', '500ms', '--stuck-after', '0s', ...args], env);

  test('the cause, the tree and the fix fit on 80x24', async () => {
    const { a, b, c } = await stage('lock-queue');
    const terminal = top();
    await terminal.shows(`STUCK pid ${a.pid} (report) is idle in a transaction`);
    await terminal.shows(`Fix: Cancel pid ${b.pid}, which the others are queued behind frees 1 session`);
    await terminal.shows(`pg_cancel_backend(${b.pid}) as a superuser (e shows the whole command)`);
    await terminal.shows(
      new RegExp(
        `> pid ${a.pid} .* last statement: .* └─ pid ${b.pid} waits .* └─ pid ${c.pid} is queued .* q quit`,
      ),
    );
    terminal.press('e');
    await terminal.shows(`SELECT pg_cancel_backend(${b.pid}) FROM pg_stat_activity WHERE pid = ${b.pid} AND`);
    terminal.press('2');
    await terminal.shows(
      new RegExp(`pid ${a.pid} table public.t AccessShare \\w+ 2 └─ pid ${b.pid} \\(AccessExclusive\\)`),
    );
    terminal.press('Enter');
    await terminal.shows(`2 sessions wait for it: pid ${b.pid} and pid ${c.pid}.`);
    terminal.press('End');
    await terminal.shows(
      /Application report Client 127.0.0.1:\d+ Transaction age .* need not be the one that took the lock/,
    );
    terminal.press('x');
    await terminal.shows('HOLDER');
    terminal.press('?');
    await terminal.shows('pause the screen');
  });

  test('only the thread that answers keys gets a higher priority', async ({ skip }) => {
    skip(process.getuid() !== 0 || getPriority() !== 0, 'it needs root, at the usual priority');
    const terminal = top();
    await terminal.shows('q quit');
    const threads = readdirSync(`/proc/${terminal.pid()}/task`).map(Number);
    expect(threads.filter((thread) => getPriority(thread) < 0)).toEqual([terminal.pid()]);
  });

  test('a cancel happens only after y, and the finding moves to the history', async () => {
    const { b, c } = await stage('lock-queue');
    const terminal = top();
    await terminal.shows('STUCK');
    terminal.press('Down');
    await terminal.shows(`> └─ pid ${b.pid}`);
    terminal.press('-l', 'cy');
    await terminal.shows('Nothing was done');
    expect(b.isBusy).toBe(true);
    terminal.press('c');
    await terminal.shows(`Cancel pid ${b.pid} on`);
    terminal.press('y');
    expect([(await b.outcome).code, await c.outcome]).toEqual(['57014', null]);
    await terminal.shows(/NOTICE pid \d+ \(report\) is idle in a transaction/);
    terminal.press('3');
    await terminal.shows(/Recently ended .* blocks 2 sessions .* Waiters over time .*⡇/);
  });

  test('f applies the fix in the headline after y, with every step of it', async () => {
    await createTable(world.stage);
    const holder = await world.stage.session('report', 'begin', 'select from t');
    const block = async (name, sql) => (await world.stage.actor(name)).block(sql);
    const gates = [
      await block('one', 'alter table t add x int'),
      await block('two', 'alter table t add y int'),
    ];
    const reader = await block('web', 'select from t');
    const terminal = top();
    await terminal.shows(/Fix: Cancel pid \d+ and pid \d+.* f fix .* q quit/);
    terminal.press('-l', 'fy');
    await terminal.shows('Nothing was done');
    terminal.press('f');
    await terminal.shows(
      /queued behind\? Frees 1 session. Loses their statements .* Press y to apply this fix/,
    );
    terminal.press('y');
    for (const gate of gates) expect((await gate.outcome).code).toBe('57014');
    expect(await reader.outcome).toBe(null);
    await terminal.shows('Applied: Cancel pid');
    await holder.run('commit');
    await terminal.shows('Nothing is stuck');
    terminal.press('f');
    await terminal.shows('There is no fix to apply');
  });

  test('f does nothing if the fix changed under the dialog, and terminates once it stands', async () => {
    await createTable(world.stage);
    const holder = await world.stage.session('report', 'begin', 'select from t');
    const waiter = await (await world.stage.actor('migration')).block('alter table t add x int');
    const terminal = top();
    await terminal.shows(`Fix: Terminate pid ${holder.pid}`);
    terminal.press('f');
    await terminal.shows('which has written nothing. Terminate pid');
    await holder.run('create table precious (a int)');
    terminal.press('y');
    await terminal.shows('Nothing was done: the fix has changed');
    expect(waiter.isBusy).toBe(true);
    terminal.press('f');
    await terminal.shows('with any changes in it. Terminate pid');
    terminal.press('y');
    expect(await waiter.outcome).toBe(null);
  });

  test('f says so when the fix is not one that waitgraph can run', async () => {
    await stage('prepared');
    const terminal = top();
    await terminal.shows('Fix: Roll back');
    terminal.press('f');
    await terminal.shows('waitgraph cannot run this fix');
  });

  test('while paused the screen stands, and a holder that has moved on is not terminated', async () => {
    const { a } = await stage('row-lock');
    const terminal = top();
    await terminal.shows('STUCK');
    terminal.press('p');
    await terminal.shows('PAUSED');
    await a.run('commit', 'begin', 'select pg_sleep(1.5)');
    terminal.press('t');
    await terminal.shows(new RegExp(`STUCK .* Terminate pid ${a.pid} on`));
    terminal.press('y');
    await terminal.shows('has ended or moved on');
    await a.run('commit');
    terminal.press('p');
    await terminal.shows('Nothing is stuck');
  });

  test('when the selected backend leaves, no other takes its place', async () => {
    const { a, b } = await stage('row-lock');
    const other = await world.stage.session('other', 'begin', 'update t set v = 1 where id = 2');
    const terminal = top();
    await terminal.shows(`> pid ${a.pid}`);
    await (await world.stage.actor('web')).block('update t set v = 2 where id = 2');
    await a.run('commit');
    await b.outcome;
    await terminal.shows(`STUCK pid ${other.pid}`);
    expect(terminal.screen()).not.toMatch(/^> /m);
    terminal.press('t');
    await terminal.shows('Select a backend to terminate');
    terminal.press('Down');
    await terminal.shows(`> pid ${other.pid}`);
  });

  test('a holder that blocks nobody any more is not terminated, though its transaction goes on', async () => {
    const { a, b, c } = await stage('row-lock');
    const terminal = top();
    await terminal.shows('STUCK');
    terminal.press('t');
    await terminal.shows(`Terminate pid ${a.pid} on`);
    await world.stage.admin.query(`select pg_cancel_backend(${c.pid}), pg_cancel_backend(${b.pid})`);
    await Promise.all([b.outcome, c.outcome]);
    terminal.press('y');
    await terminal.shows('blocks nobody now');
    await a.run('commit');
  });

  test('a long queue folds, and the filter finds a waiter inside the fold', async () => {
    await stage('lock-queue');
    for (let reader = 0; reader < 30; reader++) await (await world.stage.actor('web')).block('select from t');
    const needle = await (await world.stage.actor('needle')).block('select from t');
    const terminal = top();
    await terminal.shows('└─ and 29 more');
    terminal.press('/', 'needle', 'Enter');
    await terminal.shows(new RegExp(`└─ pid ${needle.pid} is queued .* filter: needle`));
  });

  test('a held process is marked though nobody waits, and r releases it after y', async ({
    onTestFinished,
  }) => {
    await createTable(world.stage);
    const env = { WAITGRAPH_STATE_DIR: temporaryDirectory() };
    const hold = startWaitgraph(['hold', world.stage.uri, '--relation', 't', '--for', '80s'], env);
    onTestFinished(() => hold.child.kill());
    const terminal = top([], env);
    await terminal.shows(/HELD pid \d+ is .*AccessExclusiveLock on table public.t/);
    terminal.press('2');
    await terminal.shows(/HELD pid \d+ table public.t AccessExclusive/);
    terminal.press('r');
    await terminal.shows('Press y to release it');
    terminal.press('y');
    await terminal.shows('Released pid');
    expect((await hold.ended).stdout).toMatch(/^released/m);
  });

  test('a deadlock is drawn as a cycle; in ASCII and without colour if asked', async () => {
    await stage('deadlock');
    const [rich, plain] = [top(), top(['--ascii'], { NO_COLOR: '1' })];
    await rich.shows(/┌─▶ pid .* │ ▼ waits for row \(0,\d\) of table public.t .* └──── waits for row/);
    await plain.shows(/\+-> pid .* \| v waits for row .* `---- waits for row/);
    expect(rich.screen('-e')).toContain('\x1b[');
    plain.press('3');
    await plain.shows('Waiters over time');
    expect(plain.screen('-e')).toMatch(/^[ -~\n]*$/);
    plain.resize(30, 12);
    await plain.shows(/Enter why f fix c cancel t?~/);
    expect(plain.screen('-e')).toMatch(/^[ -~\n]*$/);
  });

  test('wide and control characters break nothing, at any size', async () => {
    await (await world.stage.actor('a')).run('select pg_advisory_lock(1)');
    await (
      await world.stage.actor('b')
    ).block(`select pg_advisory_lock(1), '\x1b[2J\x1b]0;owned\x07${'漢字🐘'.repeat(40)}'`);
    const terminal = top();
    await terminal.shows('\\x1b[2J\\x1b]0;owned\\x07漢字🐘');
    for (const [columns, rows] of [
      [140, 40],
      [20, 5],
      [51, 16],
      [80, 24],
    ]) {
      terminal.resize(columns, rows);
      await expect
        .poll(
          () =>
            terminal
              .screen()
              .split('\n')
              .find((line) => line.startsWith('─['))?.length ?? 20,
        )
        .toBe(columns);
      await terminal.shows(/^ STUCK pid/);
    }
    expect(terminal.screen().split('\n')[22]).toContain('q quit');
    expect(terminal.ask('#{pane_title}')).not.toBe('owned');
  });

  test.for([
    ['q', 0, (terminal) => terminal.press('q')],
    ['Ctrl-C', 0, (terminal) => terminal.press('C-c')],
    ['SIGTERM', 143, (terminal) => process.kill(terminal.pid(), 'SIGTERM')],
    ['SIGHUP', 129, (terminal) => process.kill(terminal.pid(), 'SIGHUP')],
  ])('%s restores the terminal', async ([, status, end]) => {
    const terminal = top();
    await terminal.shows('Nothing is stuck');
    expect(terminal.ask('#{alternate_on} #{cursor_flag}')).toBe('1 0');
    end(terminal);
    await terminal.shows(new RegExp(`^exit status ${status} icanon`));
    expect(terminal.ask('#{alternate_on} #{cursor_flag}')).toBe('0 1');
  });

  test('when the terminal goes away, so does the connection', async () => {
    const terminal = top();
    await terminal.shows('Nothing is stuck');
    terminal.close();
    await expect
      .poll(
        async () =>
          (await world.stage.admin.query("select from pg_stat_activity where application_name = 'waitgraph'"))
            .rowCount,
      )
      .toBe(0);
  });

  test('it reconnects after a restart', async ({ onTestFinished }) => {
    const server = new ScratchPostgres(world.server.programs);
    onTestFinished(() => server.remove());
    await server.start();
    const terminal = openTerminal([server.uri()]);
    await terminal.shows('Nothing is stuck');
    await server.shutDown();
    await terminal.shows('NO CONNECTION');
    await server.resume();
    await terminal.shows(/^ NOTICE \S+ was restarted, which ended all its sessions/);
  });
});

test('the captured motion deadlock shows its cycle and its slices, labelled as a capture', async () => {
  const terminal = openTerminal(['demo', 'motion-deadlock']);
  await terminal.shows('slice 3 on seg1 waits for motion 1, while motion 2 has filled its queue');
  await terminal.shows(/This is a capture .* Greenplum will not detect this.* ┌─▶ slice .* └──── waits/);
  terminal.press('5');
  await terminal.shows(/coordinator seg0 ▼ seg1 seg2 slice 0 receiving m3 .* ● receiving m1/);
  terminal.press('c');
  await terminal.shows('no server to act on');
});
