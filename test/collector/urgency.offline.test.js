import { expect, test } from 'vitest';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { waitgraph } from '../support/cli.js';
import { recordLooks } from '../support/recordings.js';

/** Each capture at each age, the most urgent first, with the status that it has alone. */
const CASES = [
  ['deadlock', 'young', 'deadlock'],
  ['orphaned-consumer', 'old', 'orphaned'],
  ['row-lock', 'old', 'stuck'],
  ['hot-row', 'old', 'contended'],
  ['hot-row', 'young', 'contended'],
  ['orphaned-consumer', 'young', 'waiting'],
  ['row-lock', 'young', 'waiting'],
];
const STUCK_AFTER_MILLIS = 60_000;

/** The capture's last two looks, on servers of their own. In an old one, each wait began a minute earlier. */
function looksOf([name, age]) {
  const looks = readCapture(name).slice(-2);
  const lastAt = looks[0].takenAt;
  return JSON.parse(JSON.stringify(looks), (key, value) => {
    if (/^(server|cluster)$/.test(key) && value) return `${age}.${value}`;
    const isAged =
      age === 'old' &&
      /(Started|Changed)At$/.test(key) &&
      value !== null &&
      value < lastAt - (name === 'hot-row' ? 1000 : 0);
    return isAged ? value - STUCK_AFTER_MILLIS : value;
  });
}

const together = (a, b) =>
  looksOf(a).map((look, index) => ({
    ...look,
    instances: [...look.instances, ...looksOf(b)[index].instances],
  }));

test.for(CASES.flatMap((worse, index) => CASES.slice(index + 1).map((milder) => [worse, milder])))(
  '%j has the status and the headline beside %j',
  ([worse, milder]) => {
    const alone = judgeLooks(looksOf(worse), STUCK_AFTER_MILLIS);
    expect([alone.status, alone.findings[0].stuck]).toEqual([worse[2], worse[1] === 'old']);
    for (const looks of [together(worse, milder), together(milder, worse)]) {
      const { status, headline } = judgeLooks(looks, STUCK_AFTER_MILLIS);
      expect([status, headline]).toEqual([worse[2], `${alone.headline} (1 more finding)`]);
    }
  },
);

test('a snapshot that fails on a stuck finding beside a young orphaned wait says STUCK', async () => {
  const path = recordLooks(together(['orphaned-consumer', 'young'], ['row-lock', 'old']));
  const { status, stdout } = await waitgraph(['snapshot', '--from', path, '--fail-on=stuck']);
  expect([status, stdout]).toEqual([3, expect.stringMatching(/^STUCK /m)]);
});
