import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { judgeLooks } from '../../dist/samples/capture.js';
import { readLooks } from '../support/recordings.js';

test('on PostgreSQL 13, which does not date waits, a still chain of row waits is blocked by its root', () => {
  const looks = readLooks(fileURLToPath(new URL('../captures/postgresql-13-row-chain.wgr', import.meta.url)));
  const { findings, instances } = judgeLooks(looks);
  expect(Math.floor(instances[0].engine.versionNumber / 10_000)).toBe(13);
  expect(findings).toMatchObject([
    { kind: 'blocked', roots: [{ backend: { application: 'root' } }], blocked: { length: 5 } },
  ]);
});
