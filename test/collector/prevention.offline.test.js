import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { loadParsers } from '../../dist/collector/engines/engines.js';
import {
  briefFormOf,
  concurrentFormOf,
  skippingFormOf,
} from '../../dist/collector/engines/postgresql/prevention/safe-forms.js';
import { statementsIn } from '../../dist/collector/engines/postgresql/sql/parser.js';
import { redactLiterals } from '../../dist/collector/text/redact.js';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { report } from '../../dist/tui/reports/formats.js';
import { reportOnLogs, storedLog } from '../support/log-reports.js';
import { screen } from '../support/screen.js';

await loadParsers();

const WHY_NONE = {
  'hung-shutdown': 'its consumer answers, so no timeout of the server applies',
  'busy-pool': 'its remedies, shorter turns or a larger pool, already last',
  'held-refresh': 'it is held on purpose',
  'slow-producer': 'its query is only slow',
};

test.for(SAMPLES.filter(({ finding }) => finding))(
  '$name has prevention, or a reason for none',
  ({ name, engine }) => {
    const [{ prevention }] = JSON.parse(
      report(judgeLooks(readCapture(name), 0), { format: 'json' }),
    ).findings;
    expect(prevention === null, WHY_NONE[name]).toBe(name in WHY_NONE);
    if (engine === 'Greenplum')
      expect(prevention ?? '').not.toMatch(/idle_in_transaction|CONCURRENTLY|SKIP LOCKED/);
  },
);

test.for(['night.log', 'planted.csv', 'rds.log', 'standby.log', 'lock-failures.log', 'greenplum.csv'])(
  'every incident in %s has prevention',
  async (name) => {
    const { incidents } = await reportOnLogs(storedLog(name));
    expect(incidents.length).toBeGreaterThan(0);
    for (const { prevention } of incidents) {
      expect(prevention).toMatch(/\w/);
      if (name === 'greenplum.csv') expect(prevention).not.toContain('idle_in_transaction');
    }
  },
);

/** The sample's ALTER TABLE is replaced. */
function queueBehind(query, change = () => {}) {
  const looks = readCapture('lock-queue');
  for (const instance of looks.flatMap(({ instances }) => instances)) {
    instance.backends.find((backend) => backend.query?.startsWith('alter')).query = query;
    change(instance);
  }
  return judgeLooks(looks, 0);
}

describe('a rewritten statement', () => {
  const INDEX = "create index on t (v) where note = 'ann@example.com'";

  test.for(['json', 'html'])('has no literal in %s, unless they are kept', (format) => {
    const verdict = queueBehind(INDEX);
    expect(report(verdict, { format })).toContain('CONCURRENTLY on t (v) where note = ?;');
    expect(report(verdict, { format })).not.toContain('ann@');
    expect(report(verdict, { format, keepLiterals: true })).toMatch(/CONCURRENTLY .*ann@/);
  });

  test('keeps a secret out of every format', () => {
    const verdict = queueBehind("create index on t (v) where password = 'hunter2'");
    for (const format of ['text', 'json', 'html'])
      expect(report(verdict, { format, keepLiterals: true })).not.toContain('hunter2');
  });

  test.for([
    [
      'CREATE /* index */ UNIQUE INDEX "index" ON t (v);',
      'CREATE UNIQUE INDEX CONCURRENTLY "index" ON t (v)',
    ],
    [
      'begin;\r\n-- why\r\ncreate\tindex if not exists i\r\non "é" (v); commit',
      'create index CONCURRENTLY if not exists i on "é" (v)',
    ],
    ['reindex (verbose) table "table"', 'reindex (verbose) table CONCURRENTLY "table"'],
    [
      "select 'é', 'for update' from t where tags ? 'a' limit 1 for update",
      "select 'é', 'for update' from t where tags ? 'a' limit 1 for update SKIP LOCKED",
    ],
    [
      'alter table "é" add check (a <> \'é;\')',
      'alter table "é" add CONSTRAINT "é_check" check (a <> \'é;\') NOT VALID',
    ],
    ['create index concurrently on t (v)', undefined],
    ['create index on t (v', undefined],
    ['select from t limit 1 for update nowait', undefined],
    ['drop index a, b', undefined],
  ])('of %j is %j, with or without its literals', ([sql, safe]) => {
    const formOf = (text) =>
      statementsIn(text).flatMap(
        (each) =>
          concurrentFormOf(each, { version: 150000 }) ??
          briefFormOf(each, { version: 150000 }) ??
          skippingFormOf(each) ??
          [],
      )[0]?.sql[0];
    expect(formOf(sql)).toBe(safe);
    expect(formOf(redactLiterals(sql))).toBe(safe && redactLiterals(safe));
  });

  test('is not made of a statement that is too deep for the parser, which goes on working', () => {
    for (const depth of [1000, 16_000]) statementsIn(`select ${'('.repeat(depth)}1${')'.repeat(depth)}`);
    for (const terms of [3000, 16_000]) statementsIn(`select a${'+a'.repeat(terms)}`);
    expect(statementsIn('table after_that')).toHaveLength(1);
  });

  test('never stops a verdict, whatever the text', () => {
    const words = fc.constantFrom(
      ...`create index on t alter table add check foreign key references ( ) , ; ' " $$ \\ \0 é ? $1 for update select drop`.split(
        ' ',
      ),
    );
    fc.assert(
      fc.property(
        fc.array(words, { minLength: 1, maxLength: 12 }),
        (some) => queueBehind(some.join(' ')).findings[0].prevention.length > 0,
      ),
      { seed: 23, numRuns: 150 },
    );
  });
});

describe('the dashboard', () => {
  const shown = (verdict, ...keys) => screen(verdict, { keys, height: 60 }).join('\n');

  test('spells a command out only when asked', () => {
    const verdict = queueBehind('truncate t');
    expect(shown(verdict)).toMatch(/pg_cancel_backend\(\d+\).*e shows the whole command[^]*To prevent it:/);
    expect(shown(verdict)).not.toContain('WHERE');
    for (const key of ['e', 'enter']) expect(shown(verdict, key)).toContain('FROM pg_stat_activity WHERE');
  });

  test('gives one line to the blind spot of SQL alone', () => {
    const spot = {
      what: 'its processes cannot be seen',
      fix: 'run waitgraph on its host',
      minor: true,
      lacks: 'processes',
    };
    const verdict = queueBehind('truncate t', ({ blindSpots }) => blindSpots.push(spot));
    expect(shown(verdict)).toMatch(/Blind spot SQL alone .*--ssh\.\s*\n\s*\n/);
    expect(shown(verdict, 'e')).toContain(spot.fix);
  });
});
