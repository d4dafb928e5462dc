import { expect, test } from 'vitest';
import { judgeEach, readCapture } from '../../dist/samples/capture.js';
import { readLooks } from '../support/recordings.js';
import { screen } from '../support/screen.js';

function activity(looks, keys = [], options = {}) {
  const verdicts = judgeEach(looks);
  return screen(verdicts.at(-1), { earlier: verdicts.slice(0, -1), keys: ['4', ...keys], ...options }).join(
    '\n',
  );
}
const hotRow = (...keys) => activity(readCapture('hot-row'), keys);

test('80 by 24 has room for the chart and the top of every list', () => {
  const text = hotRow();
  expect(text).toMatch(/Last 1\ds: 3\d active sessions[^]*\d\d │█+[^]* 0 │█{72}\n[^]*█ Lock \d+%/);
  expect(text).toMatch(/> Root +\d+s +\d+% +checkout sessions: update t/);
  expect(text).toMatch(
    /Wait .* Lock\/[^]*Statement .* update t[^]*Object .* rows of table public.t[^]*Application .* checkout/,
  );
  expect(text).not.toContain('more below');
});

test('the chart and its legend are drawn in ASCII', () => {
  expect(activity(readCapture('hot-row'), [], { ascii: true })).toMatch(/ 0 \|#{72}\n[^]*# Lock/);
});

test('Enter narrows to the selection, and Esc widens again', () => {
  const queue = (...keys) => activity(readCapture('lock-queue'), keys);
  const narrowed = queue('end', 'enter');
  expect(narrowed).toMatch(/1\.0 active sessions, only this application[^]*> Application .* 100%/);
  expect(queue('end', 'enter', 'escape')).toBe(queue('end'));
  expect(queue('end')).not.toMatch(/1\.0 active/);
});

test('the stretch can be shortened, moved and brought back', () => {
  expect(hotRow('z')).toContain('Last 10s');
  expect(hotRow('z', '<')).toMatch(/ 10s to \d\d:\d\d:\d\d/);
  expect(hotRow('z', '<', '>')).toContain('Last 10s');
  expect(hotRow('z', '<', 'escape', 'Z')).toBe(hotRow());
});

test('the filter narrows the chart too', () => {
  expect(hotRow('/', ...'nobody', 'enter')).toMatch(/0\.0 active sessions[^]*Nothing matches the filter/);
});

test.for(['format-1', 'format-1-foreign-tables', 'format-1-motion-deadlock'])(
  '%s has its activity',
  (name) => {
    expect(activity(readLooks(`test/recordings/${name}.wgr`))).toMatch(/\[4 Activity\][^]*Root .*pid \d+/);
  },
);
