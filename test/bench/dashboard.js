import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Encoder } from '../../dist/collector/recording/encoder.js';
import { saveFrames } from '../../dist/collector/recording/writer.js';
import { generatedCluster } from '../support/generated-cluster.js';
import { line, MAIN, median, repeat, withDirectory } from './measure.js';
import { onTerminal } from './terminal.js';

/** Each changes the screen: moving in the waits, opening details, and switching among the views. */
const KEYS = ['j', 'j', 'k', '\r', '\r', '3', '2', '4', '1', 'j'];

export const run = () =>
  withDirectory(async (directory) => {
    const path = join(directory, 'cluster.wgr');
    const encoder = new Encoder(false);
    saveFrames(
      path,
      generatedCluster(500, 20).map((look, index) => encoder.look(look, index > 0)),
    );
    const { child } = onTerminal([process.execPath, MAIN, 'replay', path]);
    let screen = '';
    child.stdout.setEncoding('utf8').on('data', (text) => (screen += text));
    while (!screen.includes('q quit')) await once(child.stdout, 'data');
    await sleep(1000);
    const times = await repeat(10 * KEYS.length, async (index) => {
      await sleep(120);
      screen = '';
      const pressed = performance.now();
      child.stdin.write(KEYS[index % KEYS.length]);
      // The last line of a frame is the one with the keys.
      while (!screen.includes('q quit'))
        await once(child.stdout, 'data', { signal: AbortSignal.timeout(5000) });
      return performance.now() - pressed;
    });
    child.stdin.write('q');
    await once(child, 'close');
    const byKey = KEYS.map((_, key) => median(times.filter((_, index) => index % KEYS.length === key)));
    return [
      line(
        "Dashboard at 10,000 nodes: the slowest key's median time to a whole frame, to 50 ms",
        Math.max(...byKey),
        50,
        'ms',
        1,
      ),
    ];
  });
