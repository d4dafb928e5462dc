import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  maskPasswords,
  redactForRecording,
  redactKeepingTags,
  redactLiterals,
} from '../../dist/collector/text/redact.js';

const trace = (digit) => `traceparent='00-${digit.repeat(32)}-${digit.repeat(16)}-01'`;

test.for([
  ["/*file='invoice.rb'*/"],
  ['/*application:Shop,controller:orders,action:create*/'],
  ["/*application='Shop',job='Billing%3A%3AInvoiceJob'*/"],
  [
    "/*controller='index',framework='django%3A2.2.1',route='%5Epolls/%24'*/",
    "/*controller='index',framework='django%3A2.2.1'*/",
  ],
  ["/*callsite='shop/pricing.py:118',route='api/v2/cart/<int:pk>/'*/", "/*callsite='shop/pricing.py:118'*/"],
  ["/*namespaced_controller='admin/orders',db_driver='database/sql',func_name='paid?'*/"],
  ["/*controller='shop:cart',db_driver='django.db.backends.postgresql',application:shop:1.2*/"],
  ["/*line:/app/models/order.rb:12:in `total'*/", '/*line:/app/models/order.rb:12*/'],
  ["/*source_location='app%2Fa.rb%3A7%3Ain%20%60b%27'*/", "/*source_location='app%2Fa.rb%3A7'*/"],
  [`/*action='show',user='alice',${trace('a')},tracestate='a%3Db'*/`, "/*action='show'*/"],
  ['/*application:Shop,db_host:10.0.0.1,pid:7*/', '/*application:Shop*/'],
  ...[
    "/*route='/users/ann'*/",
    "/*route='ann'*/",
    '/*route:%2Fusers%2Fann*/',
    "/*action='/users/ann'*/",
    "/*action='users%2Fann'*/",
    "/*controller='/users/ann'*/",
    "/*controller='find?ann'*/",
    "/*application='https://shop.example/ann'*/",
    "/*job='mail:ann'*/",
    "/*file='/users/ann'*/",
    "/*file='uploads/ann.pdf'*/",
    "/*controller='users/4711'*/",
    "/*controller='u/alice%40example.com'*/",
    "/*controller='find?name=alice'*/",
    "/*controller='o/f47ac10b-58cc-4372-a567-0e02b2c3d479'*/",
    "/*action='call alice'*/",
    "/*action='hunter2',password='x'*/",
    "/*file='%70assword:hunter2'*/",
    "/*note='a,file:alice,b'*/",
    "/* ask alice, file='a.rb' */",
    "/*file='cut.rb",
    "-- file='a.rb'",
  ].map((comment) => [comment, '/* ? */']),
])('of the comment %s, only tags that name code are kept', ([comment, kept = comment]) => {
  expect(redactKeepingTags(`select 1 ${comment}`)).toBe(`select ? ${kept}`);
});

test('a recording keeps the trace beside the tags, and neither splits a shape', () => {
  const [one, other] = ['a', 'b'].map((digit) => `select 1 /*job='${digit}',${trace(digit)}*/`);
  expect(redactForRecording(one)).toBe(one.replace('1', '?'));
  expect(new Set([one, other, redactForRecording(other)].map(redactLiterals)).size).toBe(1);
});

test('with tags, redaction and masking give the same in any order, any number of times', () => {
  const noise = fc.string({
    unit: fc.constantFrom(..."ab/*:,'\\ 1@=§", '%2F', '%2A', '%', '.rb', 'pass', 'key', '://', ':in '),
    maxLength: 4,
  });
  const tag = fc.oneof(
    fc.constant(trace('a')),
    fc
      .tuple(fc.constantFrom('file', 'route', 'user'), fc.boolean(), noise)
      .map(([key, quoted, value]) => (quoted ? `${key}='a${value}'` : `${key}:a${value}`)),
  );
  const comment = fc.array(tag, { minLength: 1, maxLength: 3 }).map((tags) => `/*${tags.join(',')}*/`);
  const part = fc.oneof(comment, fc.constantFrom('select ', "'§'", ' 7 ', ' token ', "'", ' '));
  let kept = 0;
  fc.assert(
    fc.property(fc.array(part, { minLength: 1, maxLength: 4 }), (parts) => {
      const sql = parts.join('');
      const [shown, recorded] = [redactKeepingTags(sql), redactForRecording(sql)];
      if (/file|route/.test(shown)) kept++;
      for (const form of [shown, recorded, maskPasswords(sql)]) {
        expect(redactKeepingTags(form)).toBe(shown);
        expect(redactLiterals(form)).toBe(redactLiterals(sql));
      }
      expect([maskPasswords(shown), maskPasswords(recorded)]).toEqual([shown, recorded]);
      expect([redactForRecording(recorded), redactForRecording(maskPasswords(sql))]).toEqual([
        recorded,
        recorded,
      ]);
    }),
    { seed: 14, numRuns: Number(process.env.WAITGRAPH_SECRET_RUNS ?? 3000) },
  );
  expect(kept).toBeGreaterThan(100);
});
