import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parseLook } from '../../dist/agent/observation/schema.js';
import { judgeLooks } from '../../dist/samples/capture.js';

test("PostgreSQL 18's shutdown waits for the archiver, which its checkpointer outlasts", () => {
  const capture = readFileSync(new URL('../captures/archiver-shutdown-18.json', import.meta.url), 'utf8');
  const looks = JSON.parse(capture).map(parseLook);
  expect(looks[1].instances[0].backends.map(({ type }) => type)).toEqual(
    expect.arrayContaining(['checkpointer', 'io worker']),
  );
  expect(judgeLooks(looks).headline).toMatch(/^The shutdown .* archiver \d+, and that for sleep/);
});
