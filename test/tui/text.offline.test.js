import fc from 'fast-check';
import stringWidth from 'string-width';
import { describe, expect, test } from 'vitest';
import { maskPasswords, redactLiterals } from '../../dist/collector/text/redact.js';
import { printable } from '../../dist/tui/rows/printable.js';
import { fit, plainText, span, toAscii, wrap } from '../../dist/tui/rows/text.js';

const seeded = { seed: 7, numRuns: 500 };

describe('literals', () => {
  test.for([
    [
      "select a1, $1 from \"T 2\" where n = 'it''s' and x > -1.5e+3",
      'select a1, $1 from "T 2" where n = ? and x > -?',
    ],
    [
      "select E'a\\'b', U&'\\0041', x'ff', 0x1F, 1_000, .5, date'2026-01-01'",
      'select ?, ?, ?, ?, ?, ?, date?',
    ],
    ['do $f$ begin $$ x $$ end $f$; select a$b$c', 'do ?; select a$b$c'],
    ["select /* a /* b */ it's */ 1 -- don't\n, b", 'select /* ? */ ? /* ? */\n, b'],
    ["insert into t values ('cut of", 'insert into t values (?'],
    ["select 'a\\', b, 'c'", 'select ?'],
    ["select \"oops, 'secret'", 'select ?'],
  ])('%j', ([sql, redacted]) => {
    expect(redactLiterals(sql)).toBe(redacted);
  });

  test('no literal survives, wherever the text is cut', () => {
    const noise = fc.string({
      unit: fc.constantFrom("'", '"', '\\', '$', '--', '/*', '*/', '\n', ' ', 'é'),
      maxLength: 4,
    });
    const content = fc.tuple(noise, noise).map(([before, after]) => `${before}§${after}§`);
    const literal = fc.oneof(
      content.map((text) => `'${text.replaceAll("'", "''")}'`),
      content.map((text) => `E'${text.replace(/['\\]/g, '\\$&')}'`),
      // As written with standard_conforming_strings off.
      content.map((text) => `'${text.replace(/['\\]/g, '\\$&')}'`),
      content.map((text) => `$q$${text}$q$`),
      content.map((text) => `E''\n -- continued\n'${text.replace(/['\\]/g, '\\$&')}'`),
    );
    fc.assert(
      fc.property(fc.array(literal, { minLength: 1, maxLength: 4 }), (literals) => {
        const sql = `select ${literals.join(', f("a""b"), ')}`;
        for (let end = 0; end <= sql.length; end++)
          expect(redactLiterals(sql.slice(0, end))).not.toContain('§');
      }),
      seeded,
    );
  });

  test('a query as long as the server can track is redacted', () => {
    expect(redactLiterals(`select '${"x''".repeat(350_000)}`)).toBe('select ?');
    expect(maskPasswords(`password '${'x:/'.repeat(350_000)}`)).toBe('password ?');
  });
});

describe('text on a terminal', () => {
  const texts = fc.string({
    unit: fc.constantFrom('a', 'word', ' ', '漢', '👩‍👩‍👧', 'e\u0301', '\x1b', '\n'),
    maxLength: 60,
  });
  const lines = fc.array(
    texts.map((text) => span(text)),
    { maxLength: 3 },
  );

  test('control characters are spelled out', () => {
    expect(printable('a\x1b[2J\x9b\u202e\r\n  b\x07')).toBe('a\\x1b[2J\\x9b\\u202e b\\x07');
  });

  test('a megabyte of spaces is no trouble', () => {
    expect(printable(`${' '.repeat(1_000_000)}x`)).toHaveLength(1_000_001);
  });

  test('cut and wrapped lines fit, and wrapping loses only spaces', () => {
    fc.assert(
      fc.property(lines, fc.integer({ min: 6, max: 40 }), (line, width) => {
        const wrapped = wrap(line, width, [span('  ')]).map(plainText);
        for (const text of [plainText(fit(line, width)), ...wrapped])
          expect(stringWidth(text)).toBeLessThanOrEqual(width);
        expect(wrapped.join('').replaceAll(' ', '')).toBe(plainText(line).replaceAll(' ', ''));
      }),
      seeded,
    );
  });

  test('ASCII mode keeps the columns', () => {
    expect(toAscii('┌─▶ 漢é │')).toBe('+-> ??? |');
  });
});
