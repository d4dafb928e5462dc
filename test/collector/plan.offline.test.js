import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { InputError } from '../../dist/agent/errors.js';
import { checkPlan } from '../../dist/collector/plans/check.js';
import { matchPlan } from '../../dist/collector/plans/match.js';
import { readPlans } from '../../dist/collector/plans/read.js';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { planJson, planText } from '../../dist/tui/reports/plan.js';
import { PASTED } from '../plans/pasted.js';
import { startWaitgraph, temporaryDirectory, waitgraph } from '../support/cli.js';

const DIRECTORY = new URL('../plans', import.meta.url).pathname;
const example = (name) => readFileSync(join(DIRECTORY, name), 'utf8');
const EXAMPLES = readdirSync(DIRECTORY).filter((name) => /^(hangs|risky|safe)-/.test(name));
const RECORDED = JSON.parse(example('recorded.json'));
const MOTION_DEADLOCK = example('hangs-subplan-motion.txt');

const recorded = (name, form = 'plain') => `${RECORDED[name][form].join('\n')}\n`;
const check = (text) => checkPlan(readPlans(text)[0]);
const said = (text) => {
  const { hazards, notes } = check(text);
  return [...hazards, ...notes].map(({ level, rule }) => `${level} ${rule}`);
};
const outline = (text) => {
  const { plan, hazards, notes } = check(text);
  return [
    plan.optimizer,
    plan.nodes.map(({ title, depth }) => [title, depth]),
    [...hazards, ...notes].map(({ summary }) => summary),
  ];
};

/** Text EXPLAIN of [title, ...children]. */
function drawn([title, ...children], indent = 0) {
  const line = indent === 0 ? title : `${' '.repeat(indent - 4)}->  ${title}`;
  return `${line}\n${children.map((child) => drawn(child, indent + 6)).join('')}`;
}
const scan = ['Seq Scan on t'];
const motion = (id, input = scan, kind = 'Redistribute Motion 3:3') => [
  `${kind}  (slice${id}; segments: 3)`,
  input,
];
const gather = (input) => motion(9, input, 'Gather Motion 3:1');
const share = (slice, ...input) => [`Shared Scan (share slice:id ${slice}:0)`, ...input];

describe('the rules', () => {
  test.each(EXAMPLES)('%s', (name) => {
    expect(check(example(name)).hazards.length).toBe(name.startsWith('safe') ? 0 : 1);
  });

  test('a hazard cites its lines and a cycle of four processes, from text and JSON alike', () => {
    const [text, json] = ['txt', 'json'].map(
      (type) => check(example(`hangs-subplan-motion.${type}`)).hazards[0],
    );
    expect(text.nodes.map(({ line }) => line)).toEqual([2, 4, 14]);
    expect(json.nodes.map(({ line }) => line)).toEqual([17, 31, 131]);
    expect(json.summary).toBe(text.summary);
    expect(text.cycle).toEqual([
      'slice 3 on segment A waits for rows on motion 1, from slice 1',
      'slice 1 waits for room on motion 1, which slice 3 on segment B is not reading',
      'slice 3 on segment B waits for rows on motion 2, from slice 2',
      'slice 2 waits for room on motion 2, which slice 3 on segment A is not reading',
    ]);
  });

  test('a join with motions on both sides is a note with the cycle that prefetching prevents', () => {
    expect(check(example('safe-both-sides-move.txt')).notes).toMatchObject([
      { rule: 'prefetched-join', cycle: { length: 4 } },
    ]);
  });

  test('an outer parameter matters only where the inner side is prefetched', () => {
    const risky = example('risky-outer-param.txt');
    expect(check(risky).hazards[0].summary).toContain('b.mt_col and b.i');
    expect(said(risky.replace(/^ *Output.*\n/gm, ''))).toContain('hazard outer-parameter');
    expect(said(risky.replace('(b.mt_col).x', "'b.x'").replace(' + b.i', ''))).toEqual([
      'note prefetched-join',
    ]);
  });

  test.each([
    ['share-coordinator-consumer', /each waits for the other to end/],
    ['share-fewer-producers', /on 1 segment and read by slice 2 on 3 segments/],
    ['share-replicated', /on 3 segments and read by slice 2 on 1 segment/],
    ['share-skipped-producer', /squelch stops at the materialize/],
    ['share-two-ctes', /before it reads any row/],
    ['union-subplan-first', /leaves it unread/],
    ['merging-gather-loop', /merges them in order/],
  ])('%s hangs for its own reason', (name, reason) => {
    expect(check(recorded(name)).hazards.map(({ summary }) => summary)).toEqual([
      expect.stringMatching(reason),
    ]);
  });

  test('a producer that the engine runs when it is squelched is a note', () => {
    const sequence = ['Sequence', share(9, ['Materialize', scan]), motion(1, share(1))];
    expect(said(drawn(gather(['Hash Join', sequence, ['Hash', scan]])))).toEqual(['note squelched-producer']);
    expect(said(drawn(gather(['Hash Left Join', sequence, ['Hash', scan]])))).toEqual([]);
    expect(said(drawn(['Limit', gather(sequence)]))).toEqual(['note squelched-producer']);
    expect(said(recorded('share-squelched-producer'))).toEqual(['note squelched-producer']);
  });

  test('the coordinator may produce for another of its processes, but not for segments', () => {
    const reading = (place) =>
      drawn(['Sequence', share(0, gather(scan)), [`Gather Motion 1:1  (slice1${place})`, share(1)]]);
    expect(said(reading(''))).toEqual([]);
    expect(said(reading('; segments: 1'))).toEqual(['hazard shared-scan']);
  });

  test('Append reads its motions in turn, and Merge Append at once', () => {
    expect(said(drawn(gather(['Append', motion(1), motion(2)])))).toEqual([]);
    expect(said(drawn(gather(['Merge Append', ['Sort', motion(1)], ['Sort', motion(2)]])))).toEqual([]);
    expect(said(drawn(gather(['Merge Append', motion(1), motion(2)])))).toEqual([
      'hazard interleaved-motions',
    ]);
    expect(said(drawn(gather(['Merge Append', motion(1), motion(2, ['Aggregate', scan])])))).toEqual([]);
  });

  test.each([
    ['Update on t', [scan], 'plain update'],
    ['Delete on t', [scan], 'plain delete'],
    ['Update', [['Split', ['Result', scan]]], 'split update'],
    ['Update on t', [motion(1, ['Split Update', scan])], 'split update'],
    ['Gather Motion 3:1  (slice1; segments: 3)', [['Update on t', scan]], 'plain update'],
    ['Insert on t', [motion(1)], null],
  ])('%s over %j is of the class %s', (top, inputs, dml) => {
    expect(check(drawn([top, ...inputs])).dml).toBe(dml);
  });
});

describe('plans of ORCA that were run on a cluster', () => {
  const runs = Object.entries(JSON.parse(example('recorded-orca.json')));
  const flagged = (outcome, form) =>
    runs.filter(([, run]) => run.outcome === outcome && check(run[form].join('\n')).hazards.length > 0);

  test.each(['plain', 'verbose'])(
    'all 8 that hung are hazards, and 3 of the 77 that finished (%s)',
    (form) => {
      expect(
        ['hangs', 'finishes'].map((kind) => runs.filter(([, run]) => run.outcome === kind).length),
      ).toEqual([8, 77]);
      expect(flagged('hangs', form)).toHaveLength(8);
      expect(flagged('finishes', form)).toHaveLength(3);
    },
  );

  test.each([
    ['left-join', 'merging-motion'],
    ['semi-join', 'merging-motion'],
    ['union', 'interleaved-motions'],
    ['full-join', 'interleaved-motions'],
  ])('%s is a hazard: %s', (name, rule) => {
    expect(said(example(`hangs-orca-${name}.txt`))).toContain(`hazard ${rule}`);
  });
});

describe('plans that were run on a cluster', () => {
  const names = (outcome) => Object.keys(RECORDED).filter((name) => RECORDED[name].outcome === outcome);
  const flagged = (form) => (name) => check(recorded(name, form)).hazards.length > 0;

  test('every one that hung is a hazard', () => {
    expect(names('hangs').filter(flagged('verbose'))).toHaveLength(31);
    expect(names('hangs')).toHaveLength(31);
  });

  test('without VERBOSE too, though one that cannot be told from a plan that finished is undecided', () => {
    expect(names('hangs').filter(flagged('plain'))).toHaveLength(31);
    expect(recorded('two-subplans-case')).toBe(recorded('two-subplans'));
    expect(said(recorded('two-subplans-case'))).toEqual(['undecided interleaved-motions']);
    expect(said(recorded('merging-gather-case'))).toEqual(['undecided merging-motion']);
    expect(said(recorded('two-subplans', 'verbose'))).toEqual([]);
  });

  test.each(['plain', 'verbose'])('the false alarms are those that the docs count (%s)', (form) => {
    expect(names('finishes')).toHaveLength(55);
    expect(names('finishes').filter(flagged(form))).toEqual([
      'join-filter',
      'filter-below-hash',
      ...(form === 'plain' ? ['two-subplans', 'merging-gather'] : []),
      'sorted-anti-join',
      'sorted-not-in',
    ]);
  });

  test.each(['split update', 'update with a motion', 'delete with a motion'])('%s', (dml) => {
    expect(check(recorded(dml.replace(' a ', ' ').replaceAll(' ', '-'))).dml).toBe(dml);
  });
});

describe('the reader', () => {
  const plans = [...EXAMPLES.map(example), ...Object.keys(RECORDED).map((name) => recorded(name, 'verbose'))];

  test.each(Object.keys(PASTED))('%s', (form) => {
    for (const text of plans) expect(outline(PASTED[form](text))).toEqual(outline(text));
  });

  test('lines are those of the paste', () => {
    expect(check(PASTED.psql(MOTION_DEADLOCK)).hazards[0].nodes.map(({ line }) => line)).toEqual([4, 6, 16]);
  });

  test('JSON may be on one line, and have its keys in any order', () => {
    const json = example('hangs-subplan-motion.json');
    const reversed = (_, value) =>
      value?.constructor === Object ? Object.fromEntries(Object.entries(value).reverse()) : value;
    for (const indent of [0, 2])
      expect(outline(JSON.stringify(JSON.parse(json, reversed), null, indent))).toEqual(outline(json));
  });

  test('every plan of several is checked', () => {
    const both = PASTED.psql(example('safe-shared-scan.txt')) + `\n${MOTION_DEADLOCK}`;
    expect(readPlans(both).map((plan) => checkPlan(plan).hazards.length)).toEqual([0, 1]);
  });

  test.each([
    ['', /empty/],
    ['Dear all,\nthe query hangs.', /not a plan/],
    ['select * from t', /looks like SQL/],
    ['{"name": "waitgraph"}', /not a plan/],
    ['[{"Plan": {"Node Type": 3}}]', /not a plan node: Node Type/],
    ['- Plan:\n    Node Type: "Result"', /YAML/],
    [example('hangs-subplan-motion.json').slice(0, 900), /cut off/],
    [MOTION_DEADLOCK.split('\n').slice(0, 6).join('\n'), /line 2: .*cut off/],
    [MOTION_DEADLOCK.split('\n').slice(0, 9).join('\n'), /line 9: .*cut off/],
    [MOTION_DEADLOCK.split('\n').slice(1).join('\n'), /whole plan/],
    [MOTION_DEADLOCK.replace(/^ +/gm, ''), /lost its indentation/],
    [`Append\n${'  ->  Result\n'.repeat(50_000)}`, /50000 nodes/],
    [`{"Plan": ${'{"Node Type": "Result", "Plans": ['.repeat(9000)}${']}'.repeat(9000)}}`, /500 levels/],
  ])('bad input %# is refused with its cause', (text, cause) => {
    expect(() => readPlans(text)).toThrow(cause);
  });

  test('the deepest and the widest plans are checked', () => {
    let deep = scan;
    for (let id = 1; id < 497; id++) deep = ['Nested Loop', deep, motion(id + 9)];
    expect(check(drawn(gather(deep))).notes).toHaveLength(495);
    const wide = Array.from({ length: 20_000 }, (_, id) => motion(id + 10));
    expect(check(drawn(gather(['Merge Append', ...wide]))).hazards[0].summary).toContain('19996 more');
  });

  test('a damaged plan gives a report or a clear error', () => {
    const edit = fc.tuple(
      fc.nat(),
      fc.nat(60),
      fc.constantFrom('', '\n', ' ', '->  ', '"', '(', '}', '0', 'SubPlan 1\n', 'null'),
    );
    fc.assert(
      fc.property(
        fc.constantFrom(...plans),
        fc.array(edit, { minLength: 1, maxLength: 3 }),
        (plan, edits) => {
          const text = edits.reduce(
            (whole, [at, length, insert]) =>
              whole.slice(0, at % whole.length) + insert + whole.slice((at % whole.length) + length),
            plan,
          );
          try {
            const checks = readPlans(text).map(checkPlan);
            expect(planText(checks)).toMatch(/hazard/);
            expect(JSON.parse(planJson(checks)).hazards).toBeInstanceOf(Array);
          } catch (error) {
            if (!(error instanceof InputError)) throw error;
          }
        },
      ),
      { seed: 1, numRuns: 3000 },
    );
  });
});

describe('the plan of a hung query', () => {
  const match = (sample, text) => [...matchPlan(judgeLooks(readCapture(sample)), check(text)).values()];

  test('names the nodes of the motions in the finding', () => {
    const [{ nodes, mismatch }] = match('motion-deadlock', MOTION_DEADLOCK);
    expect(mismatch).toBeNull();
    expect(nodes.map(({ label, line, text }) => `${label}, ${line}: ${text}`)).toEqual([
      'motion 3, 1: Gather Motion 3:1 (slice3; segments: 3), from Hash Join',
      'motion 2, 4: Redistribute Motion 3:3 (slice2; segments: 3), from Seq Scan on facts f to Hash Join',
      'motion 1, 14: Broadcast Motion 3:3 (slice1; segments: 3), from Seq Scan on lookup l to SubPlan 1',
    ]);
  });

  test('names the hazard that hangs it', () => {
    expect(match('motion-deadlock', MOTION_DEADLOCK)[0].causes).toMatchObject([
      { rule: 'interleaved-motions' },
    ]);
  });

  test.each([planText, planJson])('may be the report of plan --server (%#)', (write) => {
    const report = write([check(MOTION_DEADLOCK)], MOTION_DEADLOCK.trimEnd());
    expect(match('motion-deadlock', report)).toEqual(match('motion-deadlock', MOTION_DEADLOCK));
  });

  test('names both ends of a shared scan', () => {
    const [{ nodes }] = match('shared-scan-deadlock', example('hangs-coordinator-consumer.txt'));
    expect(nodes.map(({ line }) => line)).toEqual([3, 15]);
  });

  test.each(['safe-both-sides-move.txt', 'safe-shared-scan.txt', 'hangs-coordinator-consumer.txt'])(
    'is not %s',
    (name) => {
      expect(match('motion-deadlock', example(name))).toEqual([
        { nodes: [], causes: [], mismatch: expect.any(String) },
      ]);
    },
  );

  test('says nothing of a finding that has no Greenplum query', () => {
    expect(match('lock-queue', MOTION_DEADLOCK)).toEqual([]);
  });
});

describe('waitgraph plan', () => {
  const piped = (input, ...args) => {
    const { child, ended } = startWaitgraph(['plan', '-', ...args]);
    child.stdin.on('error', () => undefined).end(input);
    return ended;
  };

  test('shows slices and hazards, and fails on one only when asked', async () => {
    const { status, stdout } = await waitgraph(['plan', join(DIRECTORY, 'hangs-subplan-motion.txt')]);
    expect(status).toBe(0);
    expect(stdout).toMatch(/slice 2 +on 3 segments +Redistribute Motion 3:3 to slice 3 +line 4/);
    expect(stdout).toMatch(/HAZARD interleaved-motions[^]*To avoid it[^]*Versions/);
    const failed = await piped(`\ufeff${MOTION_DEADLOCK}`, '--fail-on', 'hazard', '--format', 'json');
    expect([failed.status, JSON.parse(failed.stdout)]).toMatchObject([
      3,
      { hazards: [{ rule: 'interleaved-motions' }], notes: [] },
    ]);
    expect((await piped(example('safe-both-sides-move.txt'), '--fail-on', 'hazard')).status).toBe(0);
  });

  test("a plan's text cannot drive the terminal", async () => {
    const { stdout } = await piped(MOTION_DEADLOCK.replace('Hash Join', 'Hash Join \x1b[2J\x08'));
    expect(stdout).toContain('Hash Join \\x08');
  });

  test('bad files are bad usage', async () => {
    const wide = join(temporaryDirectory(), 'wide.txt');
    writeFileSync(wide, MOTION_DEADLOCK, 'utf16le');
    expect(await waitgraph(['plan', wide])).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('UTF-16'),
    });
    expect(await waitgraph(['plan', `${wide}.gone`])).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('cannot read'),
    });
    expect(await piped(Buffer.alloc(17 * 2 ** 20, 'a'))).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('16 MiB'),
    });
  });
});
