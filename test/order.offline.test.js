import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { expect, test } from 'vitest';
import { LONGEST } from './support/longest-first.js';

test('each file that is to start first exists', () => {
  const files = readdirSync(new URL('.', import.meta.url), { recursive: true }).map((path) => basename(path));
  expect(LONGEST.filter((name) => !files.includes(`${name}.test.js`))).toEqual([]);
});
