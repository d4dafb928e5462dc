import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Statement } from '../../dist/agent/engines/mariadb/requests.js';
import { withStandardQuoting } from '../../dist/agent/engines/mariadb/statement-text.js';
import { resolveTarget } from '../../dist/agent/engines/mariadb/target.js';
import { maskPasswords, redactLiterals } from '../../dist/collector/text/redact.js';
import { temporaryDirectory } from '../support/cli.js';

const TRAPS = [
  "'",
  '"',
  '`',
  '\\',
  '#',
  '--',
  '-- ',
  '/*',
  '*/',
  '/',
  '*',
  '$$',
  '$a$',
  "q'[",
  'e',
  '\n',
  '\r',
  ' ',
  'x',
];
const inside = fc.array(fc.constantFrom(...TRAPS, 'SECRET'), { maxLength: 5 }).map((parts) => parts.join(''));
const quoted = (quote) =>
  fc.tuple(inside, fc.boolean()).map(([text, doubles]) => {
    const escaped = text.replaceAll('\\', '\\\\').replaceAll(quote, doubles ? quote + quote : `\\${quote}`);
    return `${quote}${escaped}SECRET${quote}`;
  });
const piece = fc.oneof(
  quoted("'"),
  quoted('"'),
  inside.map((text) => `\`${text.replaceAll('SECRET', 'n').replaceAll('`', '``')}\``),
  inside.map((text) => `#${text.replaceAll('\n', '')}\n`),
  inside.map((text) => `-- ${text.replaceAll('\n', '')}\n`),
  inside.map((text) => `/* ${text.replace(/\*+\//g, '').replace(/\*+\//g, '* /')} */`),
  quoted("'").map((text) => `/*!50000 ${text} */`),
  fc.constantFrom('1--1', '$a$', '$$', 'a$b', 'q', 'e', 'nq', '1e', '=', '1-'),
);

test('no string or comment of a statement is left, however it is quoted, and wherever it is cut', () => {
  const statements = fc.tuple(
    fc.array(fc.tuple(piece, fc.constantFrom(' ', ', ')), { maxLength: 6 }),
    fc.nat(150),
  );
  fc.assert(
    fc.property(statements, ([pieces, length]) => {
      const sql = pieces
        .flat()
        .join('')
        .replace(/\b(q|e|nq) (?=['"])/g, '$1');
      for (const text of [sql, sql.slice(0, length)])
        expect(redactLiterals(withStandardQuoting(text))).not.toMatch(/SEC/);
    }),
    { seed: 1, numRuns: Number(process.env.WAITGRAPH_SECRET_RUNS ?? 3000) },
  );
});

test.for([
  ["SELECT `a`, 'b' FROM t /* c */", "SELECT `a`, 'b' FROM t /* c */"],
  ['SELECT "it\'s" # note', "SELECT 'it''s' -- note"],
  ['CREATE USER u IDENTIFIED VIA ed25519 USING "hunter2"', 'CREATE USER u IDENTIFIED VIA ed25519 USING ?'],
])('%s is shown as %s', ([sql, shown]) => expect(maskPasswords(withStandardQuoting(sql))).toBe(shown));

test.for([
  [
    'SELECT a, b FROM t x, `o``d`.u JOIN v ON x.a = v.a ORDER BY a, b',
    'd.t SHARED_READ,`o``d`.u SHARED_READ,d.v SHARED_READ',
  ],
  [
    'INSERT IGNORE INTO t (a, b) SELECT 1, 2 FROM u ON DUPLICATE KEY UPDATE a = 1',
    'd.t SHARED_WRITE,d.u SHARED_READ',
  ],
  ['SET STATEMENT lock_wait_timeout = 1 FOR ALTER TABLE t ADD a int, DROP b', 'd.t EXCLUSIVE'],
  ['/*!40000 ALTER TABLE `t` DISABLE KEYS */', 'd.t EXCLUSIVE'],
  ['CREATE UNIQUE INDEX i ON t (a, b)', 'd.t EXCLUSIVE'],
  ['LOCK TABLES t READ LOCAL, u AS x WRITE', 'd.t SHARED_READ_ONLY,d.u SHARED_NO_READ_WRITE'],
  ['TRUNCATE t', 'd.t EXCLUSIVE'],
  ["CALL p('from x')", 'undefined SHARED_WRITE'],
])('%s asks for %s', ([sql, wanted]) =>
  expect(new Statement(sql, 'd').tables.map(({ name, mode }) => `${name} ${mode}`).join()).toBe(wanted),
);

test.for([
  [
    'mysql://u:p%40ss@db1/shop',
    { host: 'db1', port: 3306, socket: undefined, user: 'u', password: 'p@ss', database: 'shop' },
  ],
  ['mariadb://u@localhost:3307', { port: 3307, socket: undefined }],
  ['mariadb://u@/shop?socket=/tmp/s', { host: 'localhost', socket: '/tmp/s' }],
  ['mysql://[::1]?skip_ssl', { host: '::1', tls: undefined }],
])('%s is understood', ([uri, target]) =>
  expect(resolveTarget(uri, { HOME: temporaryDirectory() })).toMatchObject(target),
);

test.for(['mysql://u:hun/ter@db1', 'mysql://u:hun#ter@db1', 'mysql://u:1?ter@db1', 'mysql://db1?hunter=1'])(
  '%s is refused without being quoted',
  (uri) =>
    expect(() => resolveTarget(uri, { HOME: temporaryDirectory() })).toThrow(
      /^(?!.*(hun|ter@))(.*MariaDB URI)/,
    ),
);
