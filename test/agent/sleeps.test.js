import { execFileSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { readStat } from '../../dist/agent/host/proc/process.js';
import { decodeSleep } from '../../dist/agent/host/proc/syscall.js';
import { UNSEEN_SAMPLES } from '../../dist/samples/postgres-unseen.js';
import { ANSWERS } from '../support/answers.js';
import { needsPrograms, nodeOf, shapes, snapshot, useFreezer, usePostgres } from '../support/servers.js';

describe('the text of /proc/PID/syscall on x86-64', () => {
  /** Wherever it is read, an array of pollfd: 12 is to be read, and the rest are unused. */
  const memory = {
    pid: 1,
    bytes: (_, length) => Buffer.concat([Buffer.from([12, 0, 0, 0, 1, 0, 0, 0])], length),
  };
  const TAIL = '0xffffffff 0x0 0x0 0x0 0x7ffd5c1e2a08 0x7f3b8c71b1f0';
  const POLL = 'poll_schedule_timeout.constprop.0';

  test.for([
    ['poll', '7 0x7ffd5c1e2a28 0x1', POLL, [12]],
    ['a restarted poll', '219 0x7ffd5c1e2a28 0x1', POLL, [12]],
    ['a restarted poll, where the kernel hides wchan', '219 0x7ffd5c1e2a28 0x3', '0', [12]],
    ['a restarted poll whose count is a futex operation', '219 0x55d0c8a41b60 0x9', 'do_sys_poll', [12]],
    ['a restarted futex', '219 0x55d0c8a41b60 0x189', 'futex_wait_queue', []],
    ['a restarted futex, where the kernel hides wchan', '219 0x55d0c8a41b60 0x80', '0', []],
    ['a restarted nanosleep', '219 0x7ffd5c1e2a28 0x7ffd5c1e2a38', 'hrtimer_nanosleep', []],
    ['a restarted clock_nanosleep', '219 0x0 0x0', 'hrtimer_nanosleep', []],
  ])('%s', ([, call, wchan, readable]) => {
    const files = { syscall: `${call} ${TAIL}\n`, wchan };
    expect(decodeSleep(memory, 'x64', (file) => files[file])).toEqual({ readable, writable: [] });
  });
});

describe('a dblink deadlock is still seen', () => {
  const world = usePostgres();
  const freeze = useFreezer();
  needsPrograms('ss');

  async function survives(interrupt) {
    const actors = await UNSEEN_SAMPLES.find(({ name }) => name === 'dblink').stage(world.stage);
    await interrupt(actors.a.pid);
    await expect.poll(() => readStat(actors.a.pid).state).toBe('S');
    const verdict = await snapshot(world.stage.uri);
    expect(shapes(verdict, actors)).toEqual(ANSWERS.dblink);
    expect(nodeOf(verdict, actors.a).wait.evidence).toBe('observed');
  }

  test('after a stop', () =>
    survives(async (pid) => {
      const thaw = freeze(pid);
      await expect.poll(() => readStat(pid).state).toBe('T');
      thaw();
    }));

  describe('after a debugger', () => {
    needsPrograms('gdb');
    test('has taken its stack', (context) => {
      context.skip(process.getuid() !== 0, 'attaching to a backend needs root');
      return survives((pid) => {
        const options = ['-nx', '-batch', '-readnever', '-iex', 'set debuginfod enabled off', '-ex', 'bt 1'];
        expect(
          execFileSync('gdb', [...options, '-p', String(pid)], {
            stdio: 'pipe',
            timeout: 30_000,
            killSignal: 'SIGKILL',
          }).toString(),
        ).toContain('#0');
      });
    });
  });
});
