import { join } from 'node:path';
import { Judge } from '../../dist/collector/verdict/judge.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { Recorder } from '../../dist/collector/recording/recorder.js';
import { Writer } from '../../dist/collector/recording/writer.js';
import { readCapture } from '../../dist/samples/capture.js';
import { temporaryDirectory } from './cli.js';

export const temporaryFile = (name = 'incident.wgr') => join(temporaryDirectory(), name);

export const START = Date.parse('2030-03-01T12:00:00Z');

/** A look a second from START: for each [capture, seconds], its last look, kept up for that long. */
export function* looksOf(...scenes) {
  let now = START;
  for (const [name, seconds] of scenes) {
    const captured = readCapture(name).at(-1);
    const shift = now - captured.takenAt;
    const first = JSON.parse(JSON.stringify(captured), (key, value) =>
      /At$|^clock$/.test(key) && value !== null ? value + shift : value,
    );
    for (let second = 0; second < seconds; second++, now += 1000) {
      const instances = first.instances.map((instance) => ({
        ...instance,
        clock: instance.clock + 1000 * second,
      }));
      yield { ...first, takenAt: now, instances };
    }
  }
}

/** Records them as `waitgraph record` would. */
export function recordLooks(looks, options = {}, path = temporaryFile()) {
  const writer = new Writer(path, options);
  const recorder = new Recorder(writer, options);
  const judge = new Judge();
  for (const look of looks) recorder.add(look, judge.next(look));
  writer.close();
  return path;
}

export function readEntries(path) {
  const recording = new Recording(path);
  try {
    return [...recording.entries()];
  } finally {
    recording.close();
  }
}

export const readLooks = (path) => readEntries(path).flatMap(({ look }) => look ?? []);
