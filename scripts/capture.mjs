// Stages samples on scratch servers and records them: node scripts/capture.mjs [SAMPLE...] [format-1]
// With no name, it makes every sample's capture, and the test recording of the current format if there is none.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, existsSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { WatchLoop } from '../dist/collector/watch/loop.js';
import { withMonitor } from '../dist/collector/watch/with-monitor.js';
import { Encoder } from '../dist/collector/recording/encoder.js';
import { FORMAT } from '../dist/collector/recording/format.js';
import { Recording } from '../dist/collector/recording/reader.js';
import { saveFrames } from '../dist/collector/recording/writer.js';
import { captureFile, needsHistory } from '../dist/samples/capture.js';
import { SAMPLES, stagingOf } from '../dist/samples/index.js';
import { settledVerdict } from '../dist/samples/stage.js';

/** These files are installed for everyone to read. */
const SHARED = 0o644;
const HISTORY_MILLIS = 15_000;

async function whileStaged(sample, work) {
  const staging = stagingOf(sample);
  const obstacle = staging ? sample.obstacle?.() : `no ${sample.engine} installation`;
  if (obstacle) return console.error(`${sample.name}: skipped, ${obstacle}`);
  try {
    await work((await staging.play()).stage);
  } finally {
    await sample.tidy?.();
    await staging.server.remove();
  }
}

const capture = (sample) =>
  whileStaged(sample, (stage) =>
    withMonitor(stage.uris, { stuckAfter: 0 }, async (monitor) => {
      const { findings } = await settledVerdict(monitor, sample);
      if ((findings[0]?.kind ?? null) !== sample.finding) throw new Error(`${sample.name} did not settle`);
      const encoder = new Encoder(true);
      const looks = [...monitor.looks];
      if (needsHistory(sample))
        for await (const { status } of new WatchLoop(monitor).verdicts(undefined, HISTORY_MILLIS)) {
          if (status !== sample.finding) throw new Error(`${sample.name} did not last`);
          looks.push(monitor.looks.at(-1));
        }
      const frames = looks.map((look, index) => encoder.look(look, index > 0 && findings.length > 0));
      saveFrames(captureFile(sample.name), frames, { existing: 'overwrite' });
      chmodSync(captureFile(sample.name), SHARED);
    }),
  );

/** Two runs of the real command, one with probes, and beside them the facts that a later release must still read. */
async function recordForTests(stem) {
  const path = `${stem}.wgr`;
  const record = (name, options, meanwhile) =>
    whileStaged(
      SAMPLES.find((sample) => sample.name === name),
      async (stage) => {
        const args = ['dist/bin/waitgraph.cjs', 'record', stage.uri, '-o', path, '--for', '3s', ...options];
        const recorder = spawn(process.execPath, args, { stdio: ['ignore', 'ignore', 'pipe'] });
        const exited = once(recorder, 'exit');
        for await (const line of createInterface(recorder.stderr)) {
          console.error(line);
          if (line.includes(': recording to')) await meanwhile?.(stage);
        }
        if ((await exited)[0] !== 0) throw new Error('record failed');
      },
    );
  await record('lock-queue', ['--overwrite', '--probe-all'], ({ admin }) =>
    admin.query('select pg_advisory_xact_lock(1)'),
  );
  await record('deadlock', ['--append']);
  chmodSync(path, SHARED);
  const entries = [...new Recording(path).entries()];
  const looks = entries.flatMap(({ look }) => look ?? []);
  const events = entries.flatMap((entry) => entry.events ?? []).length;
  writeFileSync(
    `${stem}.facts`,
    `${JSON.stringify({ takenAt: looks.map(({ takenAt }) => takenAt), events, lastLook: looks.at(-1) })}\n`,
  );
}

const names = process.argv.slice(2);
for (const sample of SAMPLES) if (names.length === 0 || names.includes(sample.name)) await capture(sample);
const stem = `test/recordings/format-${FORMAT}`;
if (names.length === 0 ? !existsSync(`${stem}.wgr`) : names.includes(`format-${FORMAT}`))
  await recordForTests(stem);
