import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, onTestFinished, test } from 'vitest';
import { SideRecording } from '../../dist/cli/live/recording.js';
import { Alerting } from '../../dist/cli/live/alerting.js';
import { openMonitor } from '../../dist/collector/watch/with-monitor.js';
import { findPostgres, ScratchPostgres } from '../../dist/samples/scratch-postgres.js';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { Stage } from '../../dist/samples/stage.js';
import { temporaryDirectory } from '../support/cli.js';
import { skipUnless } from '../support/servers.js';
import { rulesFile, scrape, valueOf } from '../support/watching.js';

const LOOKS = Number(process.env.WATCH_LOOKS ?? 600);
const ROUND = 50;
skipUnless(findPostgres(), 'no PostgreSQL server is installed');

function megabytesInUse() {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc(); gc()');
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return (heapUsed + arrayBuffers) / 1e6;
}

// The looks are real, but follow each other with no pause.
test(
  'through a restart and a dead webhook, memory is flat and each incident opens and resolves once',
  { timeout: 7_200_000 },
  async () => {
    const server = new ScratchPostgres(findPostgres());
    onTestFinished(() => server.remove());
    await server.start();
    let stage = await Stage.open(server, 'shop');
    await stage.admin.query('create table t ()');
    const { monitor, close } = await openMonitor([stage.uri], { stuckAfter: 0 });
    onTestFinished(close);
    const [port, lives] = [await freePort(), new Map()];
    const options = {
      format: 'json',
      interval: 500,
      webhook: `http://127.0.0.1:${await freePort()}/`,
      metrics: { host: '127.0.0.1', port },
      guard: rulesFile([{ action: 'terminate', application: 'holder', for: '1h' }]),
    };
    const alerting = await Alerting.open(monitor, options, (line) => {
      const { id, event, status } = JSON.parse(line);
      lives.set(id, `${lives.get(id) ?? status} ${event}`);
    });
    onTestFinished(() => alerting.close());
    const recording = new SideRecording({
      output: join(temporaryDirectory(), 'night.wgr'),
      maxSize: 1e9,
      maxAge: 1e9,
    });
    onTestFinished(() => recording.close());
    async function look(times) {
      while (times-- > 0) {
        const update = await monitor.take();
        await alerting.add(update);
        recording.add(update);
      }
    }

    const [rounds, memory] = [LOOKS / ROUND, []];
    for (let round = 1; round <= rounds; round++) {
      const [holder, waiter] = [
        await stage.session('holder', 'begin', 'lock t'),
        await stage.actor('waiter'),
      ];
      await waiter.block(`select ${round} as round${round} from t`);
      await look(10);
      if (round === Math.ceil(rounds / 2)) {
        await server.shutDown();
        await look(10);
        expect([...lives.values()].slice(-2)).toEqual(['stuck opened', 'no-connection opened']);
        await server.resume();
      } else {
        await holder.client.end();
        await waiter.outcome;
        await waiter.client.end();
      }
      // A new stage, so that the test itself keeps no session.
      await stage.admin.end();
      stage = new Stage(server, 'shop', await server.connect({ database: 'shop' }));
      await look(ROUND - 10);
      expect(valueOf(await scrape(port), 'waitgraph_up')).toBe(1);
      if (round % Math.ceil(rounds / 10) === 0) memory.push(megabytesInUse());
    }

    expect([...lives.values()].sort()).toEqual([
      'no-connection opened resolved',
      'restarted server-changed',
      ...Array(rounds).fill('stuck opened resolved'),
    ]);
    expect(recording.trouble).toBeUndefined();
    if (process.env.WATCH_LOOKS) console.log('MB in use:', memory.map((each) => each.toFixed(1)).join(' '));
    // By then the webhook's queue is full.
    expect(memory.at(-1) - memory[Math.floor(memory.length / 2) - 1]).toBeLessThan(2);
  },
);
