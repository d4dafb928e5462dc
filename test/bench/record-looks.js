// Takes looks at a server with no pause between them, records them as `record` does, and prints the memory in use.
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { Recorder } from '../../dist/collector/recording/recorder.js';
import { Writer } from '../../dist/collector/recording/writer.js';

const [uri, path, looks] = process.argv.slice(2);
const recorder = new Recorder(new Writer(path, {}), {});
const megabytes = [];
await withMonitor([uri], {}, async (monitor) => {
  for (let look = 1; look <= looks; look++) {
    const verdict = await monitor.next();
    recorder.add(monitor.looks.at(-1), verdict);
    if (look % (looks / 10) !== 0) continue;
    globalThis.gc();
    const { heapUsed, external, rss } = process.memoryUsage();
    megabytes.push({ live: (heapUsed + external) / 2 ** 20, resident: rss / 2 ** 20 });
  }
});
console.log(JSON.stringify(megabytes));
