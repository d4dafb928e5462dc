import { expect, test } from 'vitest';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';

test("a queue's statements are grouped by shape, and keep the tags that name code", () => {
  const looks = readCapture('hot-row');
  for (const { instances } of looks)
    for (const backend of instances[0].backends.filter(({ query }) => query?.startsWith('update')))
      backend.query = `update t set v = 0 where id in (${'1, '.repeat(1 + (backend.pid % 3))}2) /*job='sync'*/`;
  const { waiting, length } = judgeLooks(looks).findings[0].queue;
  expect(waiting).toEqual([
    {
      statement: "update t set v = ? where id in (...) /*job='sync'*/",
      application: 'checkout',
      sessions: length,
    },
  ]);
});
