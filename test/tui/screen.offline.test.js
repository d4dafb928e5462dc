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
  expect(text(captured('lock-queue'), { keys: ['5'] })).toContain(
    '[1 Waits] 2 Locks  3 History  4 Activity ─',
  );
  expect(text(captured('motion-deadlock'), { keys: ['5'] })).toContain('3 History  4 Activity [5 Slices]─');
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

describe("at 80 columns, the top of the screen has the root's pid", () => {
  const long = (name) => name && `${name} `.padEnd(63, 'of the nightly run ');
  const host = 'orders-primary.cluster-c9akciq32rbx.eu-central-1.db.internal.example.com';
  /** The longest names that a server allows, and a host's name as clouds give them. */
  const withLongNames = (looks) =>
    JSON.parse(JSON.stringify(looks), (key, value) => {
      if (typeof value !== 'string') return value;
      if (key === 'application') return long(value);
      if (key === 'object')
        return value.replace(/public\.(\w+)/, (_, name) => `"${long('billing')}"."${long(name)}"`);
      return key === 'server' || key === 'cluster' ? `${host}.${value}` : value;
    });
  const withAnotherServer = (looks) =>
    looks.map((look) => {
      const [{ server, clock, engine }] = look.instances;
      const other = { ...readCapture('deadlock')[0].instances[0], server: `b.${server}`, clock, engine };
      return {
        ...look,
        instances: [...look.instances, { ...other, identity: 'b', backends: [], locks: [] }],
      };
    });
  const withMoreRoots = (looks, copies) => {
    const { pid: root } = judgeLooks(structuredClone(looks)).findings[0].roots[0].backend;
    const copied = (items) => [
      ...items,
      ...items
        .filter(({ pid }) => pid === root)
        .flatMap((item) => Array.from({ length: copies }, (_, index) => ({ ...item, pid: 4194300 - index }))),
    ];
    return looks.map((look) => ({
      ...look,
      instances: look.instances.map((one) => ({
        ...one,
        backends: copied(one.backends),
        locks: copied(one.locks),
      })),
    }));
  };

  function expectPids(looks) {
    const verdict = judgeLooks(looks);
    const [headline, fix = ''] = text(verdict).split('─[1 Waits]')[0].split(/^ Fix/m);
    const { roots = [], remedies: [remedy] = [] } = verdict.findings[0] ?? {};
    const pidsOf = (nodes) =>
      nodes.flatMap((node) => ((node.owner ?? node).backend ?? node.program)?.pid ?? []);
    const named = (nodes, sentence) =>
      pidsOf(nodes).filter((pid) => new RegExp(`\\b${pid}\\b`).test(sentence));
    expect(named(roots, headline)).toEqual(named(roots, verdict.headline));
    expect(named(roots, headline).length > 0).toBe(pidsOf(roots).length > 0);
    const meant = [...roots, ...(remedy?.steps.map(({ target }) => target) ?? [])];
    expect(named(meant, fix)).toEqual(named(meant, remedy?.title));
    if (remedy?.frees > 0) expect(fix).toContain(`frees ${remedy.frees}`);
    return verdict;
  }

  test.for(SAMPLES)('for $name, with long names and a second server too', ({ name }) => {
    expectPids(readCapture(name));
    expectPids(withLongNames(withAnotherServer(readCapture(name))));
  });

  test.for([1, 2, 20])('with %i more roots', (copies) => {
    const looks = withLongNames(withAnotherServer(withMoreRoots(readCapture('lock-queue'), copies)));
    expect(expectPids(looks).findings[0].roots).toHaveLength(1 + copies);
  });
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
    expect(after('motion-deadlock', '?')).toContain('slices, a counter');
    expect(after('motion-deadlock', '?', ...Array(20).fill('j'))).toMatch(/x +count one more/);
  });

  test('is out of sight and out of reach where it does not apply', () => {
    expect(after('lock-queue', '6')).toContain('[1 Waits]');
    expect(after('lock-queue', '5')).toContain('[1 Waits]');
    expect(after('lock-queue', '4', 'tab')).toContain('[1 Waits]');
    expect(after('lock-queue', '?')).not.toMatch(/count/i);
  });
});
