// Stages samples on scratch servers and records the agent's last two looks: node scripts/capture.mjs [SAMPLE...]
import { chmodSync } from 'node:fs';
import { withMonitor } from '../dist/cli/with-monitor.js';
import { Encoder } from '../dist/collector/recording/encoder.js';
import { saveFrames } from '../dist/collector/recording/writer.js';
import { captureFile } from '../dist/samples/capture.js';
import { SAMPLES, scratchServerFor } from '../dist/samples/index.js';
import { settledVerdict, Stage } from '../dist/samples/stage.js';

const names = process.argv.slice(2);
for (const sample of SAMPLES.filter(({ name }) => names.length === 0 || names.includes(name))) {
  const server = scratchServerFor(sample);
  if (!server) {
    console.error(`${sample.name}: skipped, no ${sample.engine} installation`);
    continue;
  }
  try {
    await server.start();
    const stage = await Stage.open(server, 'demo');
    await sample.stage(stage);
    await withMonitor([stage.uri], 0, async (monitor) => {
      const { findings } = await settledVerdict(monitor, sample);
      if ((findings[0]?.kind ?? null) !== sample.finding) throw new Error(`${sample.name} did not settle`);
      const encoder = new Encoder(true);
      const frames = monitor.looks.map((look, index) => encoder.look(look, index > 0 && findings.length > 0));
      saveFrames(captureFile(sample.name), frames, { existing: 'overwrite' });
      // It is packed and installed for everyone.
      chmodSync(captureFile(sample.name), 0o644);
    });
  } finally {
    await server.remove();
  }
}
