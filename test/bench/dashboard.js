import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Encoder } from '../../dist/collector/recording/encoder.js';
import { saveFrames } from '../../dist/collector/recording/writer.js';
import { generatedCluster } from '../support/generated-cluster.js';
import { line, MAIN, median, repeat, withDirectory, withServer } from './measure.js';
import { onTerminal } from './terminal.js';

/** Each changes the screen: moving in the waits, opening details, and switching among the views. */
const KEYS = ['j', 'j', 'k', '\r', '\r', '5', '2', '3', '1', 'j'];

const WAITERS = 5000;

/** Presses keys in a dashboard, and returns the time from each to its whole frame. */
async function timeKeys(args, presses, isReady, keys = KEYS) {
  const { child } = onTerminal([process.execPath, MAIN, ...args]);
  let screen = '';
  child.stdout.setEncoding('utf8').on('data', (text) => (screen += text));
  while (!isReady.test(screen)) await once(child.stdout, 'data');
  await sleep(1000);
  const times = await repeat(presses, async (index) => {
    // An uneven pause, so that keys fall at every moment of a look.
    await sleep(70 + ((index * 37) % 100));
    screen = '';
    const pressed = performance.now();
    child.stdin.write(keys[index % keys.length]);
    // The last line of a frame is the one with the keys.
    while (!screen.includes('q quit'))
      await once(child.stdout, 'data', { signal: AbortSignal.timeout(5000) });
    return performance.now() - pressed;
  });
  child.stdin.write('q');
  await once(child, 'close');
  return times;
}

/** Each waiter of a queue in which all conflict is a node, and so is the group of those ahead of it. */
const live = () =>
  withServer({ max_connections: WAITERS + 20, deadlock_timeout: '1d' }, async (stage) => {
    await stage.session('holder', 'select pg_advisory_lock(1)');
    await repeat(WAITERS / 50, () =>
      Promise.all(
        Array.from({ length: 50 }, async () =>
          (await stage.actor('waiter')).start('select pg_advisory_xact_lock(1)'),
        ),
      ),
    );
    const times = await timeKeys(
      [stage.uri],
      300,
      // Before the second look there are no rows, and a key that changes nothing draws no frame.
      new RegExp(`blocks ${WAITERS} sessions[^]*q quit`),
      KEYS.map((key) => (key === '5' ? '4' : key)),
    );
    const slowest = times.sort((a, b) => a - b)[Math.ceil(times.length * 0.99) - 1];
    return line(
      'Live dashboard at 10,000 nodes: the time within which 99% of keys are answered, to 50 ms',
      slowest,
      50,
      'ms',
      1,
    );
  });

export const run = async () => [await replayed(), await live()];

const replayed = () =>
  withDirectory(async (directory) => {
    const path = join(directory, 'cluster.wgr');
    const encoder = new Encoder(false);
    saveFrames(
      path,
      generatedCluster(500, 20).map((look, index) => encoder.look(look, index > 0)),
    );
    const times = await timeKeys(['replay', path], 10 * KEYS.length, /q quit/);
    const byKey = KEYS.map((_, key) => median(times.filter((_, index) => index % KEYS.length === key)));
    return line(
      "Dashboard at 10,000 nodes: the slowest key's median time to a whole frame, to 50 ms",
      Math.max(...byKey),
      50,
      'ms',
      1,
    );
  });
