import { expect, test } from 'vitest';
import { readCapture } from '../../dist/samples/capture.js';
import { waitgraph } from '../support/cli.js';
import { looksOf, readLooks, recordLooks } from '../support/recordings.js';

/** Already as 0.3.0 recorded a statement by default: without literals, and with its route. */
const QUERY = "update t set v = ? where id = ? /*controller='profiles',route='/users/ann'*/";

function withRoutes(looks) {
  for (const { instances } of looks)
    for (const backend of instances[0].backends) if (backend.query) backend.query = QUERY;
  return looks;
}
const stuck = () => withRoutes([...looksOf(['row-lock', 12])]);
const printed = async (args, looks, ...flags) =>
  (await waitgraph([...args, recordLooks(looks, { keepLiterals: true }), ...flags])).stdout;

test('a new recording has no route', () => {
  const recorded = JSON.stringify(readLooks(recordLooks(stuck())));
  expect(recorded).toContain("/*controller='profiles'*/");
  expect(recorded).not.toContain('/users/ann');
});

test.for([
  ...['otlp-json', 'perfetto', 'html'].map((format) => `export --format ${format}`),
  ...['text', 'json', 'html'].map((format) => `report --format ${format}`),
  ...['json', 'html'].map((format) => `snapshot --format ${format} --from`),
])('%s shows the route in a recording only with --keep-literals', async (command) => {
  const text = await printed(command.split(' '), stuck());
  expect(text).toContain('profiles');
  expect(text).not.toContain('/users/ann');
  expect(await printed(command.split(' '), stuck(), '--keep-literals')).toContain('/users/ann');
});

test("a moving queue's statements have no route", async () => {
  const text = await printed(['snapshot', '--format', 'json', '--from'], withRoutes(readCapture('hot-row')));
  expect(JSON.parse(text).findings[0].queue.waiting[0].statement).toContain('profiles');
  expect(text).not.toContain('/users/ann');
});
