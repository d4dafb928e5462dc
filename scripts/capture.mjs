// Stages samples on scratch servers and records them: node scripts/capture.mjs [SAMPLE...] [format-1]
// With no name, it makes every sample's capture, and the test recording of the current format if there is none.
import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, writeFileSync } from 'node:fs';
import { withMonitor } from '../dist/cli/with-monitor.js';
import { Encoder } from '../dist/collector/recording/encoder.js';
import { FORMAT } from '../dist/collector/recording/format.js';
import { Recording } from '../dist/collector/recording/reader.js';
import { saveFrames } from '../dist/collector/recording/writer.js';
import { captureFile } from '../dist/samples/capture.js';
import { SAMPLES, scratchServerFor } from '../dist/samples/index.js';
import { settledVerdict, Stage } from '../dist/samples/stage.js';

/** These files are installed for everyone to read. */
const SHARED = 0o644;

async function whileStaged(sample, work) {
  const server = scratchServerFor(sample);
  if (!server) return console.error(`${sample.name}: skipped, no ${sample.engine} installation`);
  try {
    await server.start();
    const stage = await Stage.open(server, 'demo');
    await sample.stage(stage);
    await work(stage);
  } finally {
    await server.remove();
  }
}

const capture = (sample) =>
  whileStaged(sample, (stage) =>
    withMonitor([stage.uri], 0, async (monitor) => {
      const { findings } = await settledVerdict(monitor, sample);
      if ((findings[0]?.kind ?? null) !== sample.finding) throw new Error(`${sample.name} did not settle`);
      const encoder = new Encoder(true);
      const frames = monitor.looks.map((look, index) => encoder.look(look, index > 0 && findings.length > 0));
      saveFrames(captureFile(sample.name), frames, { existing: 'overwrite' });
      chmodSync(captureFile(sample.name), SHARED);
    }),
  );

/** Two runs of the real command, and beside them the facts that a later release must still read. */
async function recordForTests(stem) {
  const path = `${stem}.wgr`;
  for (const [name, how] of [
    ['lock-queue', '--overwrite'],
    ['deadlock', '--append'],
  ]) {
    await whileStaged(
      SAMPLES.find((sample) => sample.name === name),
      ({ uri }) =>
        execFileSync(process.execPath, ['dist/cli/main.js', 'record', uri, '-o', path, '--for', '3s', how]),
    );
  }
  chmodSync(path, SHARED);
  const entries = [...new Recording(path).entries()];
  const looks = entries.flatMap(({ look }) => look ?? []);
  const events = entries.flatMap((entry) => entry.events ?? []).length;
  writeFileSync(
    `${stem}.json`,
    `${JSON.stringify({ takenAt: looks.map(({ takenAt }) => takenAt), events, lastLook: looks.at(-1) })}\n`,
  );
}

const names = process.argv.slice(2);
for (const sample of SAMPLES) if (names.length === 0 || names.includes(sample.name)) await capture(sample);
const stem = `test/recordings/format-${FORMAT}`;
if (names.length === 0 ? !existsSync(`${stem}.wgr`) : names.includes(`format-${FORMAT}`))
  await recordForTests(stem);
