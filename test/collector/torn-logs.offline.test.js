import { writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { assembleReport } from '../../dist/collector/report/assemble.js';
import { hasSignOfSecret, maskPasswords, queryShower } from '../../dist/collector/text/redact.js';
import { postMortemHtml } from '../../dist/tui/reports/post-mortem-html.js';
import { postMortemJson } from '../../dist/tui/reports/post-mortem-json.js';
import { postMortemText } from '../../dist/tui/reports/post-mortem-text.js';
import { waitgraph } from '../support/cli.js';
import { countsOf, reportOnLogs, saved, storedLog } from '../support/log-reports.js';
import { PLANTED_STATEMENTS } from '../support/logged-loads.js';
import { temporaryFile } from '../support/recordings.js';

const SEED = Number(process.env.TEAR_SEED ?? 1);
const RUNS = Number(process.env.TEAR_RUNS ?? 300);
/** Any two letters of a planted text. */
const [LITERAL, PASSWORD] = [/QZ|ZQ|JX|XJ/, /JX|XJ/];

/** A scratch server wrote these of `plantLiterals` in support/logged-loads.js. */
const logOf = (type) => storedLog(`planted.${type}`);
const messagesOf = (type) =>
  logOf(type).split(type === 'log' ? /^(?=2026-12.*app=\S* (?:LOG|ERROR): )/m : /^(?=2026-12|\{"timestamp)/m);

async function everyFormat(path, keepLiterals) {
  try {
    const report = await assembleReport([], [path], { showQuery: queryShower(keepLiterals) });
    return [postMortemText, postMortemJson, postMortemHtml]
      .map((write) => write(report))
      .join('\n')
      .replaceAll(path, '');
  } catch (error) {
    if (error.constructor.name !== 'InputError') throw error;
    return error.message.replaceAll(path, '');
  }
}

const lineEnd = (text, at) => text.indexOf('\n', at) + 1;
const lineStart = (text, at) => text.lastIndexOf('\n', at - 1) + 1;

/** Each takes the text before a place and after it, and another message with a place in it. */
const TEARS = {
  'the end is lost': (before) => before,
  'the head is lost': (_, after) => after,
  'the rest of a line is lost': (before, after) => before + after.slice(lineEnd(after, 0) - 1),
  'the next line follows a cut': (before, after) => before + after.slice(lineEnd(after, 0)),
  'another message follows a cut': (before, _, other) => before + other,
  'another message is written in the midst': (before, after, other) => before + other + after,
  'a line goes on in the middle of another': (before, after, other, at) =>
    before + other.slice(at, lineEnd(other, at)) + after.slice(lineEnd(after, 0)),
  'a message goes on in the middle of another': (before, _, other, at) => before + other.slice(at),
  'the last lines of another message follow a line': (before, after, other, at) =>
    before +
    after.slice(0, lineEnd(after, 0)) +
    other.slice(lineStart(other, at)) +
    after.slice(lineEnd(after, 0)),
};

describe.for(['log', 'csv', 'jsonl'])('a %s file', (type) => {
  const messages = messagesOf(type);
  const place = fc
    .record({ index: fc.nat(messages.length - 1), at: fc.nat(1 << 20), isNearLiteral: fc.boolean() })
    .map(({ index, at, isNearLiteral }) => {
      const { length } = messages[index];
      const planted = isNearLiteral ? [...messages[index].matchAll(/(?:QZ|JX)+/g)].slice(0, 40) : [];
      const near = planted[at % planted.length]?.index - 30 + ((at >> 8) % 50);
      return { index, at: near >= 0 && near < length ? near : at % length };
    });
  const tear = fc.noBias(
    fc.record({ kind: fc.constantFrom(...Object.keys(TEARS)), here: place, there: place }),
  );
  const torn = ({ kind, here: { index, at }, there }) => {
    const text = TEARS[kind](
      messages[index].slice(0, at),
      messages[index].slice(at),
      messages[there.index],
      there.at,
    );
    const before = kind === 'the head is lost' ? [] : messages.slice(Math.max(0, index - 4), index);
    const after = kind === 'the end is lost' ? [] : messages.slice(index + 1, index + 5);
    return [...before, text, ...after].join('');
  };

  /** Two splices give a statement that a client could have sent, so that only a second message can show them up. */
  function isBeyondTelling({ kind, there: { index, at } }, keepLiterals) {
    if (!kind.endsWith('middle of another')) return false;
    const [line] = messages[index].slice(at).split('\n');
    const isOnlyInsideOfLiteral = kind.startsWith('a line') && /^[QZ\s]+$/.test(line);
    const beginsInPassword = PASSWORD.test(line) && !hasSignOfSecret(line.split(PASSWORD)[0]);
    return isOnlyInsideOfLiteral || (keepLiterals && beginsInPassword);
  }

  test('shows no planted literal, however it is torn', { timeout: 90_000 + 100 * RUNS }, async () => {
    const path = temporaryFile(`torn.${type}`);
    const property = fc.asyncProperty(tear, async (each) => {
      writeFileSync(path, torn(each));
      for (const keepLiterals of [false, true]) {
        if (isBeyondTelling(each, keepLiterals)) continue;
        const secret = keepLiterals ? PASSWORD : LITERAL;
        const leak = (await everyFormat(path, keepLiterals)).split('\n').find((line) => secret.test(line));
        expect(leak, torn(each)).toBeUndefined();
      }
    });
    await fc.assert(property, { seed: SEED, numRuns: RUNS, endOnFailure: true });
  });

  test('shows none through the command either', async () => {
    const tears = fc.sample(tear, { seed: SEED, numRuns: 40 });
    const paths = tears.map((each) => saved(torn(each)));
    for (const format of ['text', 'json', 'html']) {
      const { stdout, stderr } = await waitgraph(['report', ...paths, '--format', format]);
      expect(stdout).toContain('update notes set body');
      expect(paths.reduce((text, path) => text.replaceAll(path, ''), stdout + stderr)).not.toMatch(LITERAL);
    }
  });

  test.for([false, true])('loses nothing if it is intact, with keepLiterals %s', async (keepLiterals) => {
    const { incidents, notes } = await reportOnLogs(logOf(type), keepLiterals);
    const deadlocks = incidents.filter(({ kind }) => kind === 'deadlock');
    const survivors = deadlocks
      .toSorted((a, b) => a.startedAt.localeCompare(b.startedAt))
      .map(({ roots }) => roots[1]);
    expect(survivors).toMatchObject(
      PLANTED_STATEMENTS.map((sql) => ({
        application: 'web',
        statement: queryShower(keepLiterals)(maskPasswords(sql)),
      })),
    );
    expect(notes).toHaveLength(1);
  });

  test('has the message that follows a cut on the same line', async () => {
    const index = messages.findIndex((message) => message.includes('deadlock detected'));
    const timeout = messages.find((message) => message.includes('due to lock timeout'));
    const report = await reportOnLogs(timeout.slice(0, timeout.indexOf('QZ') + 4) + messages[index]);
    expect(countsOf(report)).toEqual({ deadlock: 1, blocked: 1 });
    expect(report.incidents.find(({ kind }) => kind === 'blocked').blocked).toMatchObject([
      { statement: 'update notes set body = ? …' },
    ]);
    expect(report.notes.join()).toContain('are torn');
  });
});

describe('a statement', () => {
  const PREFIX = '2026-12-31 11:22:06.114 UTC [7] ';
  const logged = (state, sql) =>
    `${PREFIX}LOG:  process 7 ${state} ShareLock on transaction 9 after 200.1 ms\n${PREFIX}STATEMENT:  ${sql.replaceAll('\n', '\n\t')}\n`;
  const shown = async (log, keepLiterals) =>
    (await reportOnLogs(log, keepLiterals)).incidents[0].blocked[0].statement;

  test.for([
    [
      `update t set body='cut he${PREFIX}LOG:  statement: alter role bob password 'X'`,
      'update t set body=? …',
    ],
    [`update t set body=$$cut he${PREFIX}LOG:  statement: select $$X$$`, 'update t set body=? …'],
    [`update t set body=${PREFIX}ERROR:  invalid input syntax for type integer: "X"`, 'update t set body= …'],
    [`update t set body='cut he${PREFIX}FATAL:  can't find X`, 'update …'],
    [`update t set body = X ' where id = 1`, 'update …'],
    [`update t set body = X */ 1`, 'update …'],
    [`update t set body = X) already exists.`, 'update …'],
    [`X$$ where id = 1`, '…'],
  ])('that is torn as %s', async ([sql, rest]) => {
    for (const keepLiterals of [false, true])
      expect(await shown(logged('still waiting for', sql), keepLiterals)).toBe(rest);
  });

  test.for([
    ['update t -- note\nset a = 1', 'update t X\nset a = 1', 'update t …'],
    ["update t set a = 'note'", "update t set a = 'noX'", 'update t set a = ? …'],
    ["update t set a = 'note'", "update t set a = X'", "update t set a = 'note'"],
  ])('is shown as far as two messages agree: %j and %j', async ([whole, spliced, rest]) => {
    for (const [first, second] of [
      [whole, spliced],
      [spliced, whole],
    ])
      expect(await shown(logged('still waiting for', first) + logged('acquired', second), true)).toBe(rest);
  });

  test.for([
    String.raw`update t set path = 'C:\' where id = 1`,
    String.raw`update t set a = 'it\'s', b = U&'d\0061t', c = E'x\\', d = B'01', e = N'n'`,
    `select a[1:2], b::int, f(x := 1), count(*)/2, t.*/* c */, v$session, "Bob's" from"t"where a='x'and b=date'2020-01-01'`,
    `select json_object('a': 1), $1, 'a'\n'b', x ? 'k', 1. -- don't`,
    `select int4'1', uuid'0', "a""b".c;`,
  ])('that is whole is shown whole: %s', async (sql) =>
    expect(await shown(logged('still waiting for', sql), true)).toBe(sql),
  );

  test('that is whole needs no end of a line after it', async () =>
    expect(await shown(logged('still waiting for', "select 'a'").trim(), true)).toBe("select 'a'"));

  test('that is longer than is read keeps its beginning, and no password', async () => {
    const filler = `${'x'.repeat(60)}\n`;
    for (const lines of [500, 20_000]) {
      const log = logged(
        'still waiting for',
        `insert into t values ('X', '${filler.repeat(lines)}') -- password`,
      );
      expect(await shown(log, true)).toBe('insert into t values (?, ? …');
    }
  });
});

describe("a deadlock's report", () => {
  const report = (first, second) =>
    [
      'ERROR:  deadlock detected\nDETAIL:  Process 11 waits for ShareLock on transaction 2; blocked by process 12.',
      'Process 12 waits for ShareLock on transaction 1; blocked by process 11.',
      ...`Process 11: ${first}${second ? `\nProcess 12: ${second}` : ''}`.split('\n'),
    ].join('\n\t');
  const shown = async (log) => (await reportOnLogs(log)).incidents[0].roots.map(({ statement }) => statement);
  const truncated = (line) => `insert into t values ('${line.repeat(1000)}`.slice(0, 1023);

  test.for([
    ['is truncated in a literal', truncated('X '), 'insert into t values (? …'],
    ['is truncated, and has lines from Windows', truncated('X X X X\r\n'), 'insert into t values (? …'],
    ["has the next one's label in a literal", "select 'a\nProcess 12: X'", 'select ?'],
  ])('has both statements if the first %s', async ([, first, rest]) =>
    expect(await shown(`${report(first, "select 'X'")}\n`)).toEqual([rest, 'select ?']),
  );

  test('that is cut after such a label does not take it for one', async () =>
    expect(await shown(report("select 'a\nProcess 12: X"))).toEqual(['select ? …', null]));
});
