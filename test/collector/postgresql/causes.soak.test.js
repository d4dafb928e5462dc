import fc from 'fast-check';
import { expect, test } from 'vitest';
import { answerOf } from '../../support/advice.js';
import { usePostgres } from '../../support/servers.js';

const world = usePostgres();
const [SEED, RUNS] = [Number(process.env.CAUSE_SEED ?? 1), Number(process.env.CAUSE_RUNS ?? 30)];

const TABLE = '(id int primary key, up int)';
const fill = (name) => `insert into ${name} values (1, 1)`;
const withKey = (action) => (name, to) =>
  `create table ${name} ${TABLE}; ${fill(name)}; alter table ${name} add constraint link_${name} foreign key (up) references ${to} ${action}`;
/** Each makes a relation with one link to an earlier table, so that one way leads from any relation to any other. */
const LINKS = {
  key: withKey(''),
  cascade: withKey('on delete cascade'),
  child: (name, to) => `create table ${name} (primary key (id)) inherits (${to}); ${fill(name)}`,
  view: (name, to) => `create view ${name} as table ${to}`,
  trigger: (name, to) => `create table ${name} ${TABLE}; ${fill(name)};
    create function f_${name}() returns trigger language plpgsql as $$ begin update ${to} set up = up; return null; end $$;
    create trigger link_${name} after insert or delete on ${name} for each row execute function f_${name}()`,
};
const STATEMENTS = [
  'table #',
  'insert into # values (2, 1)',
  'delete from # where id = 1',
  'update # set id = 3 where id = 1',
  'truncate # cascade',
  'drop table # cascade',
];

const schemas = fc.array(fc.record({ link: fc.constantFrom(...Object.keys(LINKS)), to: fc.nat() }), {
  minLength: 3,
  maxLength: 5,
});

test(
  'in a random schema, a lock that the server takes is explained by the one way to it',
  { timeout: 3_600_000 },
  async () => {
    const { stage } = world;
    const [a, b] = [await stage.actor('a'), await stage.actor('b')];
    const tally = { staged: 0, explained: 0, unexplained: [] };
    for (const [links, pick] of fc.sample(fc.tuple(schemas, fc.nat()), { seed: SEED, numRuns: RUNS })) {
      await a.run(
        'drop schema public cascade',
        'create schema public',
        `create table r0 ${TABLE}`,
        fill('r0'),
      );
      const [ways, tables] = [{ r0: ['r0'] }, ['r0']];
      for (const [index, { link, to }] of links.entries()) {
        const [name, target] = [`r${index + 1}`, tables[to % tables.length]];
        await a.run(LINKS[link](name, target));
        ways[name] = [...ways[target], name];
        if (link !== 'view') tables.push(name);
      }

      const cases = [];
      for (const [named, sql] of Object.keys(ways).flatMap((name) =>
        STATEMENTS.map((each) => [name, each.replace('#', name)]),
      )) {
        await b.run('begin', sql).catch(() => b.run('rollback', 'begin'));
        const { rows } = await a.client.query(
          'select distinct relation::regclass::text as name from pg_locks where pid = $1',
          [b.pid],
        );
        await b.run('rollback');
        cases.push(
          ...tables
            .filter((table) => table !== named && rows.some(({ name }) => name === table))
            .map((table) => ({ named, sql, table })),
        );
      }
      if (cases.length === 0) continue;
      const { named, sql, table } = cases[pick % cases.length];
      await a.run('begin', `lock only ${table}`);
      await (await b.run('begin')).block(sql);
      const { cause } = (await answerOf(stage.uri)).finding;
      await a.run('rollback');
      await b.outcome;
      await b.run('rollback');

      tally.staged++;
      const story = `${sql} for ${table} in ${JSON.stringify(ways)} ${links.map(({ link }) => link)}: ${cause}`;
      if (!cause?.includes(' because ')) {
        tally.unexplained.push(story);
        continue;
      }
      tally.explained++;
      const fork = ways[named].findLast((name) => ways[table].includes(name));
      const way = [...ways[named], ...ways[table]].filter((name) => !ways[fork].includes(name)).concat(fork);
      expect(new Set(cause.match(/(?<=public\.)r\d/g)), story).toEqual(new Set(way));
    }
    expect(tally.staged).toBeGreaterThan(RUNS / 2);
    expect(tally.unexplained).toEqual([]);
  },
);
