import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { InputError } from '../../dist/agent/errors.js';
import {
  conflictingModes,
  conflicts,
  LOCK_MODES,
} from '../../dist/collector/engines/postgresql/lock-modes.js';
import { loadParser } from '../../dist/collector/engines/postgresql/sql/parser.js';
import { DML_TABLE } from '../../dist/collector/lock-levels/dml.js';
import { readConflictTable } from '../../dist/collector/lock-levels/read-table.js';
import { MODE_TABLE, solve } from '../../dist/collector/lock-levels/solver.js';
import { statementOf, STATEMENTS } from '../../dist/collector/lock-levels/statements.js';
import { versionOf } from '../support/advice.js';
import { startWaitgraph, waitgraph } from '../support/cli.js';
import { useGreenplum, usePostgres } from '../support/servers.js';

await loadParser();

const tableOf = (size, conflict) => {
  const names = Array.from({ length: size }, (_, index) => `c${index}`);
  return {
    names,
    conflicts: names.map((_, a) => names.map((_, b) => conflict(Math.min(a, b), Math.max(a, b)))),
  };
};

describe('the solver', () => {
  test('the two rules give the pairs of DML that must be serialised', () => {
    expect(DML_TABLE.conflicts.map((row) => row.map(Number).join(''))).toEqual([
      '00111',
      '00100',
      '11111',
      '10111',
      '10110',
    ]);
  });

  test('eight assignments fit them, two without AccessExclusive', () => {
    const found = solve(DML_TABLE);
    expect(found).toHaveLength(8);
    expect(
      found
        .filter((modes) => !modes.includes('AccessExclusiveLock'))
        .map((modes) => modes.join(' ').replaceAll('Lock', '')),
    ).toEqual([
      'RowExclusive RowShare Exclusive ShareRowExclusive Share',
      'Share RowShare Exclusive ShareRowExclusive RowExclusive',
    ]);
    expect(solve(MODE_TABLE)).toEqual([LOCK_MODES]);
  });

  test('it finds what trying every assignment finds', () => {
    const all = [0, 1, 2, 3].reduce(
      (lists) => lists.flatMap((modes) => LOCK_MODES.map((mode) => [...modes, mode])),
      [[]],
    );
    fc.assert(
      fc.property(fc.array(fc.boolean(), { minLength: 16, maxLength: 16 }), (bits) => {
        const table = tableOf(4, (a, b) => bits[4 * a + b]);
        const fits = (modes) =>
          modes.every((a, row) =>
            modes.every((b, column) => conflicts(a, b) === table.conflicts[row][column]),
          );
        expect(solve(table)).toEqual(all.filter(fits));
      }),
      { seed: 1, numRuns: 200 },
    );
  });

  test('a large table ends with none, or at the limit', () => {
    expect(solve(tableOf(32, (a, b) => a === b && a >= 30))).toEqual([]);
    expect(() => solve(tableOf(32, () => false))).toThrow(/more than 100000/);
  });
});

describe("a user's table", () => {
  const FORMS = [
    ',plain read,write\nplain read,,X\nwrite,X,X\n',
    '"class";"write";"plain read"\r\n"plain read";yes;no\r\n\r\n"write";yes;yes\r\n',
    'Wanted conflicts,,\n"class, by name",Plain Read,Write\nplain read,0.0,1.0\nwrite,1.0,1.0',
    '\tplain read\twrite\nplain read\t0\t1\nwrite\t1\t1',
    '| | plain read | write |\n|---|---|---|\n| plain read | | x |\n| write | x | x |',
    '# wanted\n            plain read  write\nplain read  .           X\nwrite       X           X\n',
    'plain read,write\n,X\nX,X\n',
    'Wanted\nplain read  write\n.           X\nX           X\n',
    '| plain read | write |\n|---|---|\n| 0 | 1 |\n| 1 | 1 |',
    '{"classes": ["plain read", "write"], "conflicts": [["write", "plain read"], ["write", "write"]]}',
  ];

  test.each(FORMS)('%j', (text) => {
    expect(readConflictTable(text)).toEqual({
      names: ['plain read', 'write'],
      conflicts: [
        [false, true],
        [true, true],
      ],
    });
  });

  test.each([
    ['', /not a conflict table/],
    ...[
      '. X\nX X',
      'X . X\n. . X\nX X X',
      '0,1\n1,1',
      'a,b,c\nNaN,0,1\n0,1,1\n1,1,1',
      ',X\nX,X',
      '1 0 1\n0 0 1\n1 1 1',
      'a b c\n. X\nX X',
    ].map((text) => [text, /rows have no names/]),
    ['a b\na . X\nb . .', /other way round/],
    ['a b\na . ?\nb . .', /line 2: "\?"/],
    ['a b\na .\nb . .', /line 2: expected a name and 2 cells/],
    ['a b\na . .\nc . .', /no column for the row "c"/],
    ['{"classes": ["a", "a"], "conflicts": []}', /twice/],
    ['{"classes": ["a"], "conflicts": [["a", "b"]]}', /"b"/],
    [JSON.stringify({ classes: tableOf(33, () => false).names, conflicts: [] }), /32 classes/],
  ])('bad input %# is refused with its cause', (text, cause) => {
    expect(() => readConflictTable(text)).toThrow(cause);
  });

  test.each([
    ['S X\nS . X\nX X X', ['S', 'X']],
    ['x y\nx . X\ny X X', ['x', 'y']],
    [',0,1\n0,0,1\n1,1,1', ['0', '1']],
    ['mode,0,1\n0,0,1\n1,1,1', ['0', '1']],
    ['a b\n. .\n. X', ['a', 'b']],
  ])('the classes of %j', (text, names) => {
    expect(readConflictTable(text).names).toEqual(names);
  });

  test('a damaged one gives an answer or a clear error', () => {
    fc.assert(
      fc.property(
        fc.constantFrom(...FORMS),
        fc.nat(90),
        fc.nat(9),
        fc.constantFrom('', '\n', ',', '"', 'X'),
        (text, at, length, insert) => {
          try {
            expect(
              solve(readConflictTable(text.slice(0, at) + insert + text.slice(at + length))),
            ).toBeInstanceOf(Array);
          } catch (error) {
            if (!(error instanceof InputError)) throw error;
          }
        },
      ),
      { seed: 1, numRuns: 2000 },
    );
  });
});

describe('waitgraph locks', () => {
  test.each([
    ['row-exclusive', 'RowExclusiveLock'],
    ['ACCESS SHARE', 'AccessShareLock'],
    ['ShareLock', 'ShareLock'],
    ['lock table t in share row exclusive mode;', 'ShareRowExclusiveLock'],
    ['update-with-motion', 'update with a motion'],
    ["select ' for update' from t -- for share", 'SELECT'],
    ['alter table t validate constraint c, add column x int', 'ALTER TABLE'],
    ['vacuum (full, analyze) t', 'VACUUM FULL'],
    ['vacuum full_table', 'VACUUM'],
    ...STATEMENTS.map(({ name }) => [name, name]),
  ])('%s is %s', (text, name) => {
    expect(statementOf(text).name).toBe(name);
  });

  test('answers for each engine, or the one asked for', async () => {
    expect((await waitgraph(['locks', 'update', 'delete'])).stdout).toMatch(
      /It depends[^]*detector off +Exclusive +Exclusive +yes[^]*same row/,
    );
    expect((await waitgraph(['locks', 'select', 'truncate'])).stdout).toMatch(/^Yes/);
    const { stdout } = await waitgraph([
      'locks',
      'update',
      'insert',
      '--engine',
      'postgresql',
      '--format',
      'json',
    ]);
    expect(JSON.parse(stdout).answers).toEqual([
      { setup: 'postgresql', modes: ['RowExclusiveLock', 'RowExclusiveLock'], blocks: false },
    ]);
    expect((await waitgraph(['locks', 'select', 'frobnicate'])).status).toBe(2);
    expect((await waitgraph(['locks'])).stdout).toMatch(/AccessShare( +\.){7} +X/);
  });

  test('the solution is called a proposal, and a table without one is told so', async () => {
    expect((await waitgraph(['locks', 'solve'])).stdout).toMatch(
      /^8 assignments[^]*design proposal[^]*takes Exclusive for all five/,
    );
    const { child, ended } = startWaitgraph(['locks', 'solve', '-']);
    child.stdin.end('a b\na X .\nb . X\n');
    expect(await ended).toMatchObject({ status: 0, stdout: expect.stringContaining('no assignment') });
  });
});

const SQL = [
  'select * from t for update',
  'select * from t for share',
  'select * from t',
  'copy t to stdout',
  "copy t from '/dev/null'",
  'insert into t values (9, 9)',
  'update t set v = 2',
  'update t set id = id + 1',
  'update t set v = 3 from parent where parent.id = t.v',
  'delete from t',
  'delete from t using parent where parent.id = t.v',
  'merge into t using parent on false when not matched then do nothing',
  'analyze t',
  'vacuum full t',
  'vacuum t',
  'create index concurrently on t (id)',
  'create index on t (id)',
  'reindex table concurrently t',
  'reindex table t',
  'drop index concurrently spare',
  'drop index t_v',
  'create trigger g before insert on t for each row execute procedure suppress_redundant_updates_trigger()',
  'alter table t validate constraint positive',
  'alter table t alter v set statistics 10',
  'alter table t add foreign key (id) references parent not valid',
  'alter table t add column w int',
  'cluster t using t_v',
  'truncate t',
  'drop table t',
  'lock table t',
];
const lockClause = (mode) => mode.replace(/Lock$/, '').replace(/\B[A-Z]/g, ' $&');

/** A statement must block behind exactly the modes that conflict with the one that we say it takes. */
async function checkStatements({ stage }, setup, storage = '') {
  await stage.admin.query(`
    create table parent (id int primary key); create table t (id int, v int) ${storage}; create index t_v on t (v);
    alter table t add constraint positive check (v > 0) not valid`);
  const [holder, runner] = [await stage.actor('holder'), await stage.actor('runner')];
  const version = await versionOf(stage);
  const waiting = `select 1 from pg_locks where not granted and relation = 't'::regclass`;
  const [expected, seen] = [{}, {}];
  for (const sql of SQL) {
    const mode = statementOf(sql).modes[setup];
    if (!mode || (sql.startsWith('merge') && version < 150000)) continue;
    [expected[sql], seen[sql]] = [conflictingModes(mode), []];
    // These wait for the holder's transaction whatever its mode, so only a wait for the table counts.
    const standsAlone = /^vacuum|concurrently/.test(sql);
    for (const held of LOCK_MODES) {
      if (sql.endsWith('spare')) await runner.run('create index spare on t (v)');
      await holder.run(`begin; lock table t in ${lockClause(held)} mode`);
      await runner.attempt(standsAlone ? sql : `begin; ${sql}; rollback`);
      if ((await stage.admin.query(waiting)).rows.length > 0) seen[sql].push(held);
      await holder.run('rollback');
      expect([sql, await runner.outcome]).toEqual([sql, null]);
    }
  }
  expect(seen).toEqual(expected);
}

/** LOCK TABLE does not take a materialized view, so this looks at the locks that are held. */
async function checkRefresh({ stage: { admin } }, setup) {
  const distribution = setup === 'postgresql' ? '' : 'distributed by (id)';
  await admin.query(
    `create materialized view m as select 1 id ${distribution}; create unique index on m (id)`,
  );
  for (const sql of ['refresh materialized view m', 'refresh materialized view concurrently m']) {
    await admin.query(`begin; ${sql}`);
    const { rows } = await admin.query(
      "select mode from pg_locks where relation = 'm'::regclass and pid = pg_backend_pid()",
    );
    await admin.query('rollback');
    expect(LOCK_MODES.findLast((mode) => rows.some((row) => row.mode === mode))).toBe(
      statementOf(sql).modes[setup],
    );
  }
}

describe('on PostgreSQL', () => {
  const world = usePostgres();

  test('the conflict table is that of the server', async () => {
    await world.stage.admin.query('create table t ()');
    const [a, b] = [await world.stage.actor('a'), await world.stage.actor('b')];
    for (const held of LOCK_MODES) {
      for (const wanted of LOCK_MODES) {
        await a.run(`begin; lock t in ${lockClause(held)} mode`);
        const refusal = await b.start(`begin; lock t in ${lockClause(wanted)} mode nowait`).outcome;
        expect([held, wanted, refusal?.code === '55P03']).toEqual([held, wanted, conflicts(held, wanted)]);
        await Promise.all([a.run('rollback'), b.run('rollback')]);
      }
    }
  });

  test('statements take the listed modes', () => checkStatements(world, 'postgresql'));
  test('so does a refresh', () => checkRefresh(world, 'postgresql'));
});

describe.each(['off', 'on'])('on Greenplum with the detector %s', (detector) => {
  const world = useGreenplum({ gp_enable_global_deadlock_detector: detector }, 2);
  test('statements take the listed modes', () => checkStatements(world, `greenplum-detector-${detector}`));
  test('so does a refresh', () => checkRefresh(world, `greenplum-detector-${detector}`));
  if (detector === 'on')
    test('and on an append-optimized table', () =>
      checkStatements(world, 'greenplum-append-optimized', 'with (appendonly = true)'));
});
