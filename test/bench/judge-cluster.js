// Judges one generated cluster in a process of its own, so that its peak memory is its own.
import { track } from '../../dist/samples/capture.js';
import { generatedCluster } from '../support/generated-cluster.js';

const [segments, slices] = process.argv.slice(2).map(Number);
const looks = generatedCluster(segments, slices);
const started = performance.now();
const { findings } = track(looks).at(-1).verdict;
console.log(JSON.stringify({ millis: performance.now() - started, members: findings[0].roots.length }));
