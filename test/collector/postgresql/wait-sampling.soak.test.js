import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { keepBusy } from '../../../dist/samples/postgres-load.js';
import { findPostgres } from '../../../dist/samples/scratch-postgres.js';
import { accountFor } from '../../support/activity.js';
import { skipUnless, usePostgres } from '../../support/servers.js';

const SECONDS = Number(process.env.ACTIVITY_SECONDS ?? 15);

describe('beside pg_wait_sampling', () => {
  const programs = findPostgres();
  const isInstalled =
    programs &&
    existsSync(join(programs, 'pg_config')) &&
    existsSync(
      join(
        execFileSync(join(programs, 'pg_config'), ['--pkglibdir'], { encoding: 'utf8' }).trim(),
        'pg_wait_sampling.so',
      ),
    );
  skipUnless(isInstalled, 'not installed: pg_wait_sampling');
  if (!isInstalled) return test('is not compared');
  const world = usePostgres({
    shared_preload_libraries: 'pg_wait_sampling',
    max_connections: 100,
    fsync: 'on',
  });

  test(
    'each kind of wait has the same share, and the costliest root is first',
    { timeout: (SECONDS + 60) * 1000 },
    async () => {
      const { stage } = world;
      await stage.admin.query(`create extension pg_wait_sampling;
      create table hot as select 1 as id, 0 as v; create table orders (); create table stock (); create table log (v int)`);
      const pause = (client, millis) => `select pg_sleep(${(millis + 7 * client) / 1000})`;
      const load = [
        ...(await keepBusy(stage, 4, 'checkout', (actor, client) =>
          actor.run(`update hot set v = v + 1; ${pause(client, 60)}`),
        )),
        ...(await keepBusy(stage, 8, 'shop', (actor, client) =>
          actor.run(`select from orders; ${pause(client, 100)}`),
        )),
        ...(await keepBusy(stage, 3, 'picker', (actor, client) =>
          actor.run(`select from stock; ${pause(client, 100)}`),
        )),
        ...(await keepBusy(stage, 3, 'logger', (actor) =>
          actor.run('set commit_delay = 50000; set commit_siblings = 0; insert into log values (1)'),
        )),
        ...(await keepBusy(stage, 1, 'report', (actor) =>
          actor.run('do $$ begin for i in 1..20000000 loop end loop; end $$'),
        )),
      ];
      const [migration, audit] = [await stage.actor('migration'), await stage.actor('audit')];
      const hold = async (actor, table, from, until) => {
        await sleep(from * SECONDS * 1000);
        await actor.run('begin', `lock ${table}`);
        await sleep((until - from) * SECONDS * 1000);
        await actor.run('commit');
      };
      // The audit holds its lock for longer, but the migration has more sessions behind it.
      const summaries = await accountFor(stage.uri, SECONDS * 1000, SECONDS < 60 ? 500 : undefined, () =>
        Promise.all([
          stage.admin.query('select pg_wait_sampling_reset_profile()'),
          hold(migration, 'orders', 0.2, 0.75),
          hold(audit, 'stock', 0.1, 0.8),
        ]),
      );
      // It samples idle sessions too, as ClientRead. Older versions leave out those on a processor.
      const { rows } = await stage.admin.query(
        `select coalesce(event_type, 'CPU') as kind, (100 * sum(count) / sum(sum(count)) over ())::float as share
        from pg_wait_sampling_profile where pid = any ($1) and event is distinct from 'ClientRead' group by 1`,
        [load.map(({ pid }) => pid)],
      );
      const theirs = Object.fromEntries(rows.map(({ kind, share }) => [kind, share]));
      expect(Object.keys(theirs)).toEqual(expect.arrayContaining(['Lock', 'Timeout', 'LWLock']));
      for (const { kinds, top } of summaries) {
        const compared = kinds.filter(({ name }) => name !== 'CPU' || 'CPU' in theirs);
        const total = compared.reduce((sum, { sessionMillis }) => sum + sessionMillis, 0);
        const ours = Object.fromEntries(
          compared.map(({ name, sessionMillis }) => [name, (100 * sessionMillis) / total]),
        );
        if (process.env.ACTIVITY_SECONDS) console.log({ ours, theirs, roots: top.root });
        for (const kind of Object.keys({ ...ours, ...theirs }))
          expect(Math.abs((ours[kind] ?? 0) - (theirs[kind] ?? 0)), kind).toBeLessThan(5);
        expect(top.root[0].name).toBe(`pid ${migration.pid} (migration)`);
      }
    },
  );
});
