import { fileURLToPath } from 'node:url';
import { line, median, repeat, runNode } from './measure.js';

const SLICES = 20;
const JUDGE = fileURLToPath(new URL('judge-cluster.js', import.meta.url));

async function judge(segments) {
  const { stdout, megabytes } = await runNode([JUDGE, String(segments), String(SLICES)], {
    withMemory: true,
  });
  const { millis, members } = JSON.parse(stdout);
  if (members !== segments * SLICES) throw new Error(`the deadlock has ${members} members`);
  return { millis, megabytes };
}

export async function run() {
  const pairs = await repeat(5, async () => [await judge(1000), await judge(100)]);
  const [large, small] = [0, 1].map((index) => (field) => median(pairs.map((pair) => pair[index][field])));
  return [
    line('Judging 1,000 segments by 20 slices: time, to 400 ms', large('millis'), 400, 'ms', 1),
    line('Judging 1,000 segments by 20 slices: peak memory, to 300 MB', large('megabytes'), 300, 'MB', 1),
    line('1,000 to 100 segments: time', large('millis'), small('millis'), 'ms', 12),
    line('1,000 to 100 segments: peak memory', large('megabytes'), small('megabytes'), 'MB', 12),
  ];
}
