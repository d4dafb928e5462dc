import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Encoder } from '../../dist/collector/recording/encoder.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { Writer } from '../../dist/collector/recording/writer.js';
import { line, MAIN, runNode, withDirectory, withServer } from './measure.js';

const DAY = 86_400;
const LOADS = [
  ['pgbench at 500 transactions a second', ['-R', '500']],
  ['pgbench -S, flat out', ['-S']],
  ['pgbench flat out, with most sessions in lock queues', []],
];

function looksIn(path) {
  const recording = new Recording(path);
  const looks = [...recording.entries()].flatMap(({ look }) => look ?? []);
  const isMarked = (index) => recording.marked.some(({ first, last }) => first <= index && index <= last);
  recording.close();
  return looks.map((look, index) => ({ look, marked: isMarked(index) }));
}

/** The recorded looks again and again, each time moved on in time, written as the recorder writes them. */
function repeatFor(seconds, recorded, path) {
  const writer = new Writer(path, { maxBytes: Infinity, maxAgeMillis: Infinity });
  const encoder = new Encoder(true);
  for (let index = 0; index < seconds; index++) {
    const { look, marked } = recorded[index % recorded.length];
    const shift = Math.round(recorded[0].look.takenAt + index * 1000 - look.takenAt);
    const moved = (item, ...fields) => ({
      ...item,
      ...Object.fromEntries(fields.map((field) => [field, item[field] && item[field] + shift])),
    });
    const instances = look.instances.map((instance) => ({
      ...moved(instance, 'clock'),
      backends: instance.backends.map((backend) =>
        moved(backend, 'transactionStartedAt', 'queryStartedAt', 'stateChangedAt'),
      ),
      locks: instance.locks.map((lock) => moved(lock, 'waitStartedAt')),
    }));
    writer.write(encoder.look({ takenAt: look.takenAt + shift, instances }, marked));
  }
  writer.close();
}

export const run = () =>
  withDirectory((directory) =>
    withServer({ max_connections: 80 }, async (stage) => {
      const pgbench = (...args) =>
        spawn(join(stage.server.programs, 'pgbench'), [...args, stage.uri], { stdio: 'ignore' });
      await once(pgbench('-i', '-s', '5'), 'exit');
      const lines = [];
      const recordings = [];
      for (const [index, [name, flags]] of LOADS.entries()) {
        const path = join(directory, `${index}.wgr`);
        const load = pgbench('-c', '50', '-T', '300', ...flags);
        await sleep(2000);
        await runNode([MAIN, 'record', stage.uri, '-o', path, '--for', '25s']);
        load.kill();
        await once(load, 'exit');
        // The last look has no next, so it is never abridged.
        recordings.push(looksIn(path).slice(1, -1));
        const encoder = new Encoder(true);
        const [whole, ...changes] = recordings[index].map(
          ({ look }) => encoder.look(look, false).bytes.length,
        );
        const bytes = (changes.reduce((a, b) => a + b) / changes.length + whole / 600) * DAY;
        lines.push(line(`Recording 50 sessions of ${name}: a day, to 50 MB`, bytes / 1e6, 50, 'MB', 1));
      }

      const day = join(directory, 'day.wgr');
      repeatFor(DAY, recordings[0], day);
      const report = (...flags) => runNode([MAIN, 'report', day, ...flags], { withMemory: true });
      const [all, part] = [await report(), await report('--since', '+12h', '--until', '+13h')];
      return [
        ...lines,
        line('report on a day of the first: time, to 20 s', all.millis / 1000, 20, 's', 1),
        line('report on that day: memory, to 200 MB', all.megabytes, 200, 'MB', 1),
        line('report on an hour of it, to the whole day', part.millis / 1000, all.millis / 1000, 's', 0.1),
      ];
    }),
  );
