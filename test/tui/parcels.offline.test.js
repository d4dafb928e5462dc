import { expect, test } from 'vitest';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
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

test('a chain that is too long for a structured clone arrives whole', async () => {
  let chain = { next: null };
  for (let length = 1; length < 20_000; length++) chain = { next: chain };
  expect(() => structuredClone(chain)).toThrow();
  let length = 0;
  for (let link = await unpack(pack(chain)); link; link = link.next) length++;
  expect(length).toBe(20_000);
});
