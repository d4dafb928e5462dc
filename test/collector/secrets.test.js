import fc from 'fast-check';
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { maskConnectionPasswords } from '../../dist/agent/errors.js';
import { BlockCodec, frameBytes, KIND } from '../../dist/collector/recording/format.js';
import { saveFrames } from '../../dist/collector/recording/writer.js';
import { maskPasswords, maskPlan, redactLiterals } from '../../dist/collector/text/redact.js';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { PooledStage } from '../../dist/samples/pools.js';
import { findPgBouncer } from '../../dist/samples/scratch-pgbouncer.js';
import { report } from '../../dist/tui/reports/formats.js';
import { waitgraph } from '../support/cli.js';
import { maskPasswords as oldMask } from '../support/masking-0.2.0.js';
import { startReceiver } from '../support/otlp.js';
import { looksOf, readLooks, recordLooks, temporaryFile } from '../support/recordings.js';
import { needsPrograms, usePostgres } from '../support/servers.js';
import { openTerminal } from '../support/terminal.js';
import { rulesFile, startWatch, startWebhook } from '../support/watching.js';

const seeded = { seed: 12, numRuns: Number(process.env.WAITGRAPH_SECRET_RUNS ?? 3000) };
const SECRET = /hunter2|alice/;
const MANGLED = "select 'reset?password=' || 'x', 'alice@example.com'";
const STATEMENTS = [
  MANGLED,
  'do $$ begin create role r password $p$hunter2$p$; end $$',
  "select format('create role r password %L', 'hunter2')",
  "select 'password=' || 'hunter2'",
  "create role r password 'a'\n'hunter2'",
  "create server s foreign data wrapper w options (sslpassword 'hunter2')",
  `copy t from program 'PGPASSWORD="hunter2" psql'`,
  "select dblink('password=a\\ hunter2', 'select 1')",
  "select dblink('postgresql://u@srv:hunter2@h/d', 'select 1')",
  "create external table e (a int) location ('pxf://t?USER=u&PASS=hunter2')",
  "create external table e (a int) location ('pxf://b?secretkey=hunter2')",
  "alter role ann password 'hunter2' valid until 'infinity'",
  "create role ann PASSWORD'hunter2'",
  'create role ann password "hunter2"',
  'set app.jwt_secret to hunter2',
  'alter database d set app.api_key = "hunter2"',
  "update users set password = 'hunter2'",
  "insert into users (name, pwd) values ('alice', 'hunter2')",
  "create role ann password 'it''s hunter2",
  "create role ann password '''hunter2'",
  "do 'begin alter role ann password ''hunter2''; end'",
  "select dblink('host=db password=''my hunter2''', 'select 1')",
  "create subscription s connection 'postgresql://ann:hunter2",
  "select 'postgresql://ann:12/my hunter2@db'",
  "select 'postgresql://' || 'ann' || ':' || 'hunter2' || '@db'",
  "select http_get('https://hunter2@example.com/')",
  "select http_get('https://example.com/?key=hunter2')",
  "select http_header('Authorization', 'Basic hunter2')",
  "copy t from program 'curl -u ann:hunter2 example.com'",
  "select pgp_sym_encrypt(card, 'hunter2')",
  'select 1 /* token: hunter2 */',
];

function looksWith(fields) {
  const looks = [...looksOf(['deadlock', 3])];
  for (const backend of looks.flatMap(({ instances }) => instances[0].backends))
    Object.assign(backend, fields);
  return looks;
}

/** Writes looks as they are, with no redaction of today's. */
function rawRecording(looks) {
  const path = temporaryFile();
  const frames = looks.map((look) => {
    const time = look.takenAt;
    const bytes = frameBytes({ kind: KIND.whole, marked: true, time, body: new BlockCodec().pack(look) });
    return { bytes, time, startsBlock: true };
  });
  saveFrames(path, frames);
  return path;
}

function reportsOf(looks) {
  const verdict = judgeLooks(looks);
  return ['text', 'json', 'dot', 'mermaid', 'html']
    .flatMap((format) => [false, true].map((keepLiterals) => report(verdict, { format, keepLiterals })))
    .join('');
}

describe('a statement with a sign of a secret', () => {
  test.for(STATEMENTS)('loses its literals in every report and recording: %j', (query) => {
    const looks = looksWith({ query });
    expect(maskPasswords(query)).toBe(redactLiterals(query));
    expect(reportsOf(looks)).not.toMatch(SECRET);
    for (const keepLiterals of [false, true])
      expect(JSON.stringify(readLooks(recordLooks(looks, { keepLiterals })))).not.toMatch(SECRET);
    expect(reportsOf(readLooks(rawRecording(looksWith({ query: oldMask(query) }))))).not.toMatch(SECRET);
  });

  test.for([[], ['--keep-literals']])(
    'and in every export of what 0.2.0 recorded, with %j',
    async (flags) => {
      const looks = STATEMENTS.flatMap((query, index) =>
        looksWith({
          query: `select mark${index}; ${oldMask(query)}`,
          application: oldMask('password=a\\ hunter2'),
        }),
      ).map((look, second) => ({ ...look, takenAt: look.takenAt + 3000 * Math.floor(second / 3) }));
      // Other processes each time, so that every statement has a span.
      const path = rawRecording(
        looks.map((look, second) =>
          JSON.parse(JSON.stringify(look), (key, value) =>
            key === 'pid' && value ? value + 100 * Math.floor(second / 3) : key === 'blockers' ? {} : value,
          ),
        ),
      );
      const receiver = await startReceiver();
      await waitgraph(['export', path, '--format', 'otlp', ...flags], receiver.env);
      const exported = [receiver.bodies.join('')];
      for (const format of ['otlp-json', 'perfetto', 'html'])
        exported.push((await waitgraph(['export', path, '--format', format, ...flags])).stdout);
      for (const text of exported)
        expect([/mark\d/.test(text), SECRET.exec(text)?.[0]]).toEqual([true, undefined]);
      for (const index of STATEMENTS.keys()) expect(exported[0]).toContain(`mark${index};`);
    },
  );

  test('keeps its trace', () => {
    const comment = `/*traceparent='00-${'a1'.repeat(16)}-${'b2'.repeat(8)}-01'*/`;
    expect(maskPasswords(`alter role r password 'x' ${comment}`)).toBe(`alter role r password ? ${comment}`);
  });

  test('keeps its names', () => {
    const sql = 'update "u" set "password" = $1, token = "excluded"."token", secret = old_secret';
    expect(maskPasswords(sql)).toBe(sql);
  });

  test('does not leave the statement that it gave to dblink in a recording', () => {
    const looks = looksWith({
      query: "select dblink('password=x', 'select ''alice''')",
      foreignServers: [{ address: null, query: "select 'alice'" }],
    });
    expect(JSON.stringify(readLooks(recordLooks(looks, { keepLiterals: true })))).not.toMatch(SECRET);
  });

  test('is not repeated by waitgraph locks', async () => {
    const { status, stderr } = await waitgraph(['locks', "frobnicate r password 'hunter2'"]);
    expect([status, stderr]).toEqual([2, expect.stringContaining('"frobnicate r password ?"')]);
  });

  test('has a plan with the same lines, slices and motions', () => {
    const plan = (a, b) =>
      `Gather Motion 3:1  (slice1; segments: 3)\n  Filter: (a = ${a} AND pin = ${b})\nend`;
    expect(maskPlan(plan("'x\ny'", 1234), 'select secret')).toBe(plan('?\n', '?'));
    expect(maskPlan(plan("'x'", 1234), 'select a')).toBe(plan("'x'", 1234));
  });
});

test.for([
  "select 'postgresql://db:5432/shop', 'https://example.com/a','alice@example.com'",
  "select * from passengers where passed and bypass = 'no' and job = 'secretary'",
  "/*** totals ***/ select '***', '12:30' from lineitem, orders where l_orderkey = o_orderkey",
  "create table t (id int primary key, v text default 'a')",
])('a statement with no sign is shown as it is: %s', (sql) => {
  expect(maskPasswords(sql)).toBe(sql);
});

test.for([
  'full-pool',
  'pool-deadlock',
  'copy-program',
  'dblink',
  'absent-standby',
  'cross-worker',
  'motion-deadlock',
])('a secret is masked in whichever field of a look it comes, of %s', (sample) => {
  const FREE_TEXT =
    /^(application|database|user|object|what|fix|command|commandLine|doing|phase|synchronousNames|later)$/;
  const looks = JSON.parse(JSON.stringify(readCapture(sample)), (key, value) =>
    FREE_TEXT.test(key) && typeof value === 'string' ? `${value} postgres://app:hunter2@db/shop` : value,
  );
  for (const look of looks) look.instances[0].later = { names: ['password=hunter2'] };
  expect(reportsOf(looks)).not.toMatch(SECRET);
  expect(JSON.stringify(looks)).not.toMatch(SECRET);
});

describe('for any text', () => {
  const PIECES = [
    ...[
      "'",
      "''",
      '"',
      '\\',
      '$',
      '$$',
      '$q$',
      '--',
      '/*',
      '*/',
      '*',
      '***',
      '/',
      '\n',
      ' ',
      '=',
      ':',
      '@',
      '.',
    ],
    ...[
      ';',
      '1',
      'e',
      'x',
      'U&',
      'set ',
      ' to ',
      'password',
      'password ',
      'password=',
      'postgresql://',
      '://u:',
      ':/u:',
    ],
  ];
  const noise = (maxLength) => fc.string({ unit: fc.constantFrom(...PIECES), maxLength, size: 'max' });

  test('redaction and masking give the same in any order, any number of times', () => {
    fc.assert(
      fc.property(noise(14), (sql) => {
        const [redacted, masked] = [redactLiterals(sql), maskPasswords(sql)];
        expect([redactLiterals(redacted), redactLiterals(masked), maskPasswords(redacted)]).toEqual(
          Array(3).fill(redacted),
        );
        expect(maskPasswords(masked)).toBe(masked);
      }),
      seeded,
    );
  });

  test('no literal comes out of what 0.2.0 masked, wherever the server cut it', () => {
    const content = fc.tuple(noise(3), fc.constantFrom('', '§'), noise(3)).map((parts) => parts.join(''));
    const literal = fc.oneof(
      content.map((text) => `'${text.replaceAll("'", "''")}'`),
      content.map((text) => `E'${text.replace(/['\\]/g, '\\$&')}'`),
      content.map((text) => `$body$${text} $body$`),
      content.map((text) => `/* ${text.replaceAll('*', '')} */`),
    );
    const step = fc.tuple(fc.constantFrom(', ', '||', ' password ', ', password = '), literal);
    let mangled = 0;
    fc.assert(
      fc.property(fc.array(step, { minLength: 1, maxLength: 5 }), fc.nat(150), (steps, cut) => {
        const sql = `select ${steps.flat().join('')}`.slice(0, 10 + cut);
        const recorded = oldMask(sql);
        expect(redactLiterals(recorded)).not.toContain('§');
        if (recorded === sql) return;
        mangled++;
        expect(maskPasswords(recorded)).not.toContain('§');
      }),
      seeded,
    );
    expect(mangled).toBeGreaterThan(seeded.numRuns / 4);
  });
});

test.for([
  ['app password=a\\ hunter2', 'app password=***'],
  ['PGPASSWORD="hunter2" psql\n', 'PGPASSWORD=***\n'],
  ['a?USER=u&PASS=hunter2', 'a?USER=u&PASS=***'],
  ['postgresql://u@srv:hunter2@h/d', 'postgresql://u@srv:***@h/d'],
  ['postgresql://u:my hunter2@h/d', 'postgresql://u:***@h/d'],
  ['postgresql://u:hunter2', 'postgresql://u:***'],
  ['password authentication failed at postgresql://u@h:5432/d'],
  ['cannot reach http://localhost:4318: refused'],
])('a message or a name: %j', ([text, masked = text]) => {
  expect([maskConnectionPasswords(text), maskConnectionPasswords(masked)]).toEqual([masked, masked]);
});

describe('on a live server', () => {
  const world = usePostgres();
  needsPrograms('tmux');

  test('the dashboard, a recording, its replay and OTLP show the statement without its secret', async () => {
    const { stage } = world;
    await stage.session('holder', 'select pg_advisory_lock(7)', "select 'password=' || 'hunter2'");
    (await stage.actor('waiter')).start("select 'PASS=hunter2', pg_advisory_lock(7)");
    const [path, receiver] = [temporaryFile(), await startReceiver()];
    const flags = ['--keep-literals', '--stuck-after', '1ms'];
    await waitgraph(['record', stage.uri, '-o', path, '--for', '1s', '--otlp', ...flags], receiver.env);
    for (const text of [receiver.bodies.join(''), JSON.stringify(readLooks(path))])
      expect([text.includes('select ?, pg_advisory_lock(?)'), SECRET.test(text)]).toEqual([true, false]);
    expect(readFileSync(path, 'latin1')).not.toMatch(SECRET);
    for (const args of [
      ['top', stage.uri, '--keep-literals'],
      ['replay', path],
    ]) {
      const terminal = openTerminal(args);
      await terminal.shows('select ? || ?');
      expect(terminal.screen()).not.toMatch(SECRET);
    }
  });

  test("a pooled client's name is masked in events, the webhook, the guard's words and every report", async ({
    skip,
  }) => {
    skip(!findPgBouncer(), 'PgBouncer is not installed');
    const { stage } = world;
    const name = 'postgres://app:hunter2@db/shop';
    const pool = await PooledStage.open(stage, { pgbouncer: { default_pool_size: 1 } });
    await pool.session(name, ['begin', 'select pg_advisory_xact_lock(7)']);
    await pool.queue(2, name);
    await (await stage.actor('web')).block('select pg_advisory_lock(7)');
    const { posts, url } = await startWebhook();
    const guard = rulesFile([{ action: 'terminate', user: '*', for: '0s' }]);
    const { output, stop } = await startWatch([
      ...stage.uris,
      '--stuck-after=0s',
      '--webhook',
      url,
      '--guard',
      guard,
    ]);
    await expect.poll(() => posts.length > 0 && output.stderr).toMatch('rule 1 names');
    const { stdout, stderr } = await stop();
    const texts = [stdout, stderr, JSON.stringify(posts.map(({ body }) => body))];
    for (const format of ['text', 'json', 'html', 'dot'])
      texts.push(
        (await waitgraph(['snapshot', ...stage.uris, '--format', format, '--keep-literals'])).stdout,
      );
    for (const text of texts) expect([text.includes('app:***@db'), SECRET.test(text)]).toEqual([true, false]);
  });

  test('plan shows neither in the plan nor in an error', async () => {
    const plan = async (query, ...flags) => {
      const { stdout, stderr } = await waitgraph([
        'plan',
        '--server',
        world.stage.uri,
        '--query',
        query,
        ...flags,
      ]);
      return stdout + stderr;
    };
    for (const flags of [[], ['--format', 'json']]) {
      const text = await plan("select from pg_shadow where passwd = 'hunter2'", ...flags);
      expect([text.includes('rolpassword = ?'), SECRET.test(text)]).toEqual([true, false]);
    }
    expect(await plan("select 'hunter2'::int as token")).toMatch(/for type integer: \?\n$/);
  });
});
