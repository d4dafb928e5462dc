import { expect, test } from 'vitest';
import { applyDelta, difference } from '../../dist/collector/recording/delta.js';
import { judgeLooks, readCapture, track } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { pack, unpack } from '../../dist/tui/dashboard/sources/parcels.js';
import { report } from '../../dist/tui/reports/formats.js';

test.for(['deadlock', 'motion-deadlock', 'hot-row'])(
  'the verdict on %s arrives as it was sent',
  async (name) => {
    const verdict = judgeLooks(readCapture(name));
    const copy = await unpack(pack(verdict));
    for (const format of ['text', 'json']) expect(report(copy, { format })).toBe(report(verdict, { format }));
    expect(copy.nodes).toContain(copy.findings[0].blocked[0]);
  },
);

test('verdicts that travel as changes arrive as they were sent, from any hang to any other', async () => {
  let [sent, received] = [];
  for (const { verdict } of SAMPLES.flatMap(({ name }) => track(readCapture(name)))) {
    received = applyDelta(received, await unpack(pack(difference(sent, verdict))));
    expect(received).toEqual((sent = verdict));
  }
});

test('a chain that is too long for a structured clone arrives whole', async () => {
  let chain = { next: null };
  for (let length = 1; length < 20_000; length++) chain = { next: chain };
  expect(() => structuredClone(chain)).toThrow();
  let length = 0;
  for (let link = await unpack(pack(chain)); link; link = link.next) length++;
  expect(length).toBe(20_000);
});
