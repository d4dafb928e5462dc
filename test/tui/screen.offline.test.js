import stringWidth from 'string-width';
import { describe, expect, test } from 'vitest';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { VIEWS } from '../../dist/tui/dashboard/views/views.js';
import { span } from '../../dist/tui/rows/text.js';
import { screen } from '../support/screen.js';
import { widenedMotionDeadlock } from '../support/widened-capture.js';

const captured = (name) => judgeLooks(readCapture(name));
const text = (verdict, options) => screen(verdict, options).join('\n');

test.for(SAMPLES)('every view of the capture of $name fits', ({ name }) => {
  const verdict = captured(name);
  for (const view of VIEWS) {
    for (const [columns, height] of [
      [80, 23],
      [200, 60],
      [7, 3],
      [12, 40],
    ]) {
      const lines = screen(verdict, { view: view.name, columns, height });
      expect(lines.length).toBe(height);
      expect(Math.max(...lines.map((line) => stringWidth(line)))).toBeLessThanOrEqual(columns);
      if (columns >= 80) expect(lines.at(-1)).toContain('q quit');
    }
  }
});

test('widened to 500 segments, the grid of slices stays readable', () => {
  const grid = text(judgeLooks(widenedMotionDeadlock()), { view: 'Slices' });
  expect(grid).toMatch(/▼ seg1 +498 other segments/);
  expect(grid).toMatch(/slice 3 .*● receiving m1 +498 receiving m2/);
});

test('only a cluster has a view of slices, which says why it is empty', () => {
  expect(text(captured('lock-queue'), { keys: ['3'] })).toContain(
    '[1 Waits] 2 Locks  4 History  5 Activity ─',
  );
  expect(text({ ...captured('motion-deadlock'), queries: [] }, { view: 'Slices' })).toContain(
    'No query is running on the segments.',
  );
});

test('with several servers, the fix at the top says where to run it', () => {
  const verdict = captured('foreign-tables');
  const [{ title, commands }] = verdict.findings[0].remedies;
  expect(text(verdict, { view: 'History' })).toContain(` Fix on ${commands[0].server}: ${title}`);
});

test('a narrow screen cuts the title of the fix, and keeps what it frees', () => {
  expect(text(captured('lock-queue'), { columns: 50 })).toMatch(/^ Fix: Cancel pid .*… {2}frees 1 session$/m);
});

test('a panel scrolls to its end and no further', () => {
  const help = (...keys) => text(captured('lock-queue'), { height: 12, keys: ['?', ...keys] });
  expect(help()).toMatch(/Keys[^]*more below/);
  expect(help('end')).toContain('follow the arrows');
  expect(help('end', 'down', 'up')).toContain('more below');
});

describe('a view that is added to the registry', () => {
  const counter = {
    name: 'Counter',
    subject: 'a counter',
    appliesTo: ({ queries }) => queries.length > 0,
    rows: ({ viewState }) => [{ line: [span(`counted ${viewState}`)] }],
    initialState: 0,
    handleKey: (count, key) => (key === 'x' ? count + 1 : undefined),
    keyHelp: [['x', 'count one more']],
  };
  const after = (name, ...keys) => text(captured(name), { keys, views: [...VIEWS, counter] });

  test('has a tab, keys, help, and state that outlasts a visit to another view', () => {
    expect(after('motion-deadlock', '6', 'x', '1', 'x', 'left', 'x')).toMatch(/\[6 Counter\][^]*counted 2/);
    expect(after('motion-deadlock', '?')).toContain('activity, a counter');
    expect(after('motion-deadlock', '?', ...Array(20).fill('j'))).toMatch(/x +count one more/);
  });

  test('is out of sight and out of reach where it does not apply', () => {
    expect(after('lock-queue', '6')).toContain('[1 Waits]');
    expect(after('lock-queue', '5', 'tab')).toContain('[1 Waits]');
    expect(after('lock-queue', '?')).not.toMatch(/count/i);
  });
});
