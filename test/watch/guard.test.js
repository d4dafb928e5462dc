import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { ACTIONS_A_MINUTE, Guard } from '../../dist/collector/guard/guard.js';
import { parseRules } from '../../dist/collector/guard/rules.js';
import { LOCK_MODES } from '../../dist/collector/graph/lock-modes.js';
import { asPast } from '../../dist/collector/verdict/verdict.js';
import { Incidents } from '../../dist/collector/watch/incidents.js';
import { usePostgres, watch } from '../support/servers.js';
import { rulesFile, stageOutage, startWatch } from '../support/watching.js';

const world = usePostgres({ max_connections: 24, deadlock_timeout: '1d' });
const RULE = { action: 'cancel', application: 'migrate', blocking: 3, for: '2s' };
const AT_ONCE = { ...RULE, for: '0s' };

/** A guard whose looks the test takes, with no pause between them. */
function guardOn(monitor, rules, options) {
  const [incidents, acts, warnings] = [new Incidents(), [], []];
  const guard = new Guard(parseRules(JSON.stringify(rules)), monitor, {
    warn: (text) => warnings.push(text),
    ...options,
  });
  async function look(times, alter = (verdict) => verdict) {
    while (times-- > 0) {
      const verdict = await alter(await monitor.next());
      incidents.next(verdict);
      const act = await guard.next(verdict, incidents.open);
      if (act) acts.push(act);
    }
    return acts.map(({ outcome, target }) => [outcome, target.backend.pid]);
  }
  return { look, acts, warnings };
}
const withGuard = (rules, work, { uri = world.stage.uri, ...options } = {}) =>
  watch(uri, (monitor) => work(guardOn(monitor, rules, options)));

async function uriOfRole(name, rights) {
  await world.stage.admin.query(`create role ${name} login password '${world.server.password}' ${rights}`);
  return Object.assign(new URL(world.stage.uri), { username: name }).href;
}

describe('the command', () => {
  test('with no connection left, it cancels the migration once its rule is true, and the readers go on', async () => {
    const { stage } = world;
    const { events, story } = await startWatch([stage.uri, '--guard', rulesFile([RULE])]);
    const { holder, migration, readers, begin } = await stageOutage(stage);
    await expect(async () => {
      for (;;) await stage.actor('filler');
    }).rejects.toMatchObject({ code: '53300' });
    await begin();
    const { rows } = await stage.admin.query('select max(waitstart) as last from pg_locks');
    expect(await migration.outcome).toMatchObject({ code: '57014' });
    const lateMillis = Date.now() - (rows[0].last.getTime() + 2000);
    if (process.env.GUARD_RUNS) console.log(`cancelled ${lateMillis} ms after the rule came true`);
    expect(lateMillis).toBeGreaterThan(-50);
    expect(await Promise.all(readers.map(({ outcome }) => outcome))).toEqual([null, null, null]);
    await holder.run('commit');

    await expect.poll(() => story().at(-1)).toMatch(/^resolved/);
    const [opened] = events();
    expect(events().filter(({ event }) => event !== 'changed')).toMatchObject([
      { event: 'opened' },
      { event: 'acted', id: opened.id, action: 'cancel', pid: migration.pid, outcome: 'done', rule: 1 },
      { event: 'resolved', id: opened.id },
    ]);
    expect(events().find(({ event }) => event === 'acted').text).toBe(
      `CANCELLED pid ${migration.pid} (migrate) on ${opened.server}: 3 sessions had waited behind it for at least 2s (rule 1).`,
    );
  });

  test('a dry run says what it would do', async () => {
    const { migration, begin } = await stageOutage(world.stage);
    await begin();
    const { events } = await startWatch([world.stage.uri, '--dry-run', '--guard', rulesFile([AT_ONCE])]);
    await expect.poll(() => events()[1]?.text).toMatch(`WOULD CANCEL pid ${migration.pid} `);
    expect(migration.isBusy).toBe(true);
  });
});

describe('the guard', () => {
  test('waits for two looks, for enough waiters and for their time, and never acts on a recording', async () => {
    const { migration, begin } = await stageOutage(world.stage);
    await begin();
    for (const change of [
      { blocking: 4 },
      { for: '1h' },
      { application: 'migrat' },
      { database: 'other' },
      { user: 'p.*' },
    ])
      await withGuard([{ ...AT_ONCE, ...change }], async ({ look }) => expect(await look(3)).toEqual([]));
    await withGuard([AT_ONCE], async ({ look }) => expect(await look(3, asPast)).toEqual([]));
    await withGuard([{ ...AT_ONCE, application: 'mi*e', user: '*', state: 'active' }], async ({ look }) => {
      expect(await look(1)).toEqual([]);
      expect(await look(3)).toEqual([['done', migration.pid]]);
    });
  });

  test('ends a forgotten transaction for those behind its waiter, where a cancel would do nothing', async () => {
    const { holder, migration, begin } = await stageOutage(world.stage);
    await begin();
    const rule = { application: 'report', blocking: 4, for: '0s' };
    await withGuard(
      [{ ...rule, action: 'cancel' }, { ...rule, action: 'terminate' }, AT_ONCE],
      async ({ look, warnings }) => {
        expect(await look(2)).toEqual([['done', holder.pid]]);
        expect(warnings).toEqual([expect.stringMatching(/^rule 1 .* idle/)]);
        expect(await look(3)).toHaveLength(1);
      },
    );
    expect(await migration.outcome).toBe(null);
  });

  test('cancels each of two migrations that a long queue waits behind', async () => {
    const { migration, readers, begin } = await stageOutage(world.stage, { readers: 0 });
    await begin();
    const second = await (await world.stage.actor('migrate')).block('begin; lock t; commit');
    while (readers.length < 10) readers.push(await (await world.stage.actor('web')).block('select from t'));
    await withGuard([{ ...AT_ONCE, blocking: 8 }], ({ look }) =>
      expect.poll(() => look(1)).toEqual([migration, second].map(({ pid }) => ['done', pid])),
    );
    expect(await Promise.all(readers.map(({ outcome }) => outcome))).toEqual(readers.map(() => null));
  });

  test('does not charge a new holder with the time that others waited for the one before', async () => {
    const { stage } = world;
    const first = await stage.session('first', 'create table t ()', 'begin', 'lock t');
    const second = await (await stage.actor('migrate')).block('begin; lock t; select pg_sleep(60)');
    await (await stage.actor('web')).block('select from t');
    await sleep(3000);
    await first.run('commit');
    await stage.untilWaiting('PgSleep');
    const since = Date.now();
    await withGuard([{ ...RULE, blocking: 1 }], ({ look }) =>
      expect.poll(() => look(1)).toEqual([['done', second.pid]]),
    );
    expect(Date.now() - since).toBeGreaterThan(2000);
  });

  test('reports a refusal by the server once, and leaves alone what its role cannot see', async () => {
    const { migration, begin } = await stageOutage(world.stage);
    await begin();
    const refused = async ({ look, acts }) => {
      expect(await look(5)).toEqual([['refused', migration.pid]]);
      expect(acts[0].reason).toMatch(/the server refused: .*superuser/i);
    };
    await withGuard([AT_ONCE], refused, {
      uri: await uriOfRole('monitor', 'in role pg_monitor, pg_signal_backend'),
    });
    const uri = await uriOfRole('blind', 'in role pg_signal_backend');
    await withGuard([AT_ONCE], async ({ look }) => expect(await look(3)).toEqual([]), { uri });
  });

  test('never signals a commit that waits for a standby, even one that began after the look', async () => {
    const { stage } = world;
    await stage.admin.query('create table t (a int); set synchronous_commit = local');
    const writer = await stage.session('migrate', 'begin', 'lock t', 'insert into t values (1)');
    await (await stage.actor('web')).block('select from t');
    await stage.configure('synchronous_standby_names', 'absent');
    const rules = [{ action: 'terminate', user: '*', for: '0s' }];
    await withGuard(rules, async ({ look }) => {
      await look(1);
      const commit = async (verdict) => (
        writer.start('commit'),
        await stage.untilWaiting('SyncRep'),
        verdict
      );
      expect(await look(1, commit)).toEqual([['missed', writer.pid]]);
    });
    await withGuard(rules, async ({ look }) => expect(await look(4)).toEqual([]));
    expect(writer.isBusy).toBe(true);
  });

  test('never signals a replication connection', async () => {
    const { stage } = world;
    await stage.admin.query('create table t ()');
    const sender = await (await stage.actor('migrate', { replication: 'database' })).run('begin', 'lock t');
    await (await stage.actor('web')).block('select from t');
    await withGuard([{ action: 'terminate', application: '*', for: '0s' }], async ({ look }) =>
      expect(await look(4)).toEqual([]),
    );
    await sender.run('commit');
  });

  test('limits its own rate', async () => {
    const { stage } = world;
    for (let key = 0; key <= ACTIONS_A_MINUTE; key++) {
      await stage.session('migrate', `select pg_advisory_lock(${key})`);
      await (await stage.actor('web')).block(`select pg_advisory_lock(${key})`);
    }
    await withGuard(
      [{ action: 'terminate', application: 'migrate', for: '0s' }],
      async ({ look, warnings }) => {
        expect(await look(2 * ACTIONS_A_MINUTE)).toHaveLength(ACTIONS_A_MINUTE);
        expect(warnings).toEqual([expect.stringContaining('holds back')]);
      },
    );
  });
});

describe('in random workloads', () => {
  const SESSIONS = 8;
  const inSql = (mode) => mode.replace(/Lock$/, '').replace(/\B([A-Z])/g, ' $1');
  const statement = fc.oneof(
    {
      weight: 4,
      arbitrary: fc
        .tuple(fc.nat(1), fc.constantFrom(...LOCK_MODES))
        .map(([table, mode]) => `lock t${table} in ${inSql(mode)} mode`),
    },
    fc.nat(1).map((id) => `select from r where id = ${id} for update`),
    fc.nat(1).map((key) => `select pg_advisory_xact_lock(${key})`),
  );
  /** Each pattern of a rule, with the names that it stands for. */
  const NAMED = { migrate: ['migrate'], 'migrate*': ['migrate', 'migrate2'], '*.x': ['a.x'], web: ['web'] };
  const rule = fc.record(
    {
      action: fc.constantFrom('cancel', 'terminate'),
      application: fc.constantFrom(...Object.keys(NAMED)),
      blocking: fc.integer({ min: 1, max: 3 }),
      for: fc.constant('0s'),
      state: fc.constantFrom('active', '*'),
    },
    { requiredKeys: ['action', 'application', 'blocking', 'for'] },
  );
  const workload = fc.record({
    names: fc.array(fc.constantFrom('migrate', 'migrate2', 'Migrate', 'a.x', 'aax', 'web', ''), {
      minLength: SESSIONS,
      maxLength: SESSIONS,
    }),
    steps: fc.array(fc.tuple(fc.nat(SESSIONS - 1), statement), { minLength: 12, maxLength: 24 }),
    rules: fc.array(rule, { minLength: 1, maxLength: 3 }),
  });

  /** By the server's own word, the sessions that some rule names. */
  async function namedBy(rules) {
    const { rows } = await world.stage.admin.query(
      'select pid, application_name as name, state, pg_blocking_pids(pid) as blockers from pg_stat_activity',
    );
    return rows
      .filter(({ pid, name, state }) => {
        const behind = new Set([pid]);
        for (const ahead of behind)
          for (const row of rows) if (row.blockers.includes(ahead)) behind.add(row.pid);
        return rules.some(
          (one) =>
            NAMED[one.application].includes(name) &&
            behind.size > one.blocking &&
            (one.state !== 'active' || state === 'active'),
        );
      })
      .map(({ pid }) => pid);
  }

  test('it touches no session that no rule names', { timeout: 3_600_000 }, async () => {
    const { stage } = world;
    await stage.admin.query(
      'create table t0 (); create table t1 (); create table r as select generate_series(0, 1) id',
    );
    const runs = { seed: Number(process.env.GUARD_SEED ?? 1), numRuns: Number(process.env.GUARD_RUNS ?? 25) };
    const [actors, tally] = [[], { named: 0, acted: 0 }];
    await watch(stage.uri, async (monitor) => {
      for (const sample of fc.sample(workload, runs)) {
        const { names, steps, rules } = sample;
        while (actors.length < SESSIONS) actors.push(await stage.actor('random'));
        await Promise.all(
          actors.map((actor, index) => actor.run(`set application_name = '${names[index]}'`, 'begin')),
        );
        for (const [index, sql] of steps)
          if (!actors[index].isBusy && !(await actors[index].outcome)) await actors[index].attempt(sql);

        // Such a refusal lets others go on, so the server's word is taken once it has come to rest.
        await stage.until(
          "select where not exists (select from pg_stat_activity where state = 'active' and pid <> pg_backend_pid() and backend_type = 'client backend' and pg_blocking_pids(pid) = '{}')",
        );
        const named = await namedBy(rules);
        const { look, acts } = guardOn(monitor, rules);
        for (let looks = 0; looks < 3 && acts.length === 0; looks++) await look(1);
        const signalled = acts.map(({ target }) => target.backend.pid);
        expect(named, JSON.stringify(sample)).toEqual(expect.arrayContaining(signalled));
        tally.named += Number(named.length > 0);
        tally.acted += acts.length;

        // A session that was hit has gone, or its transaction has failed.
        await actors.find(({ pid }) => pid === signalled[0])?.outcome;
        const { rows } = await stage.admin.query(
          "select pid from pg_stat_activity where pid = any ($1) and state in ('active', 'idle in transaction')",
          [actors.map(({ pid }) => pid)],
        );
        // The server refuses a request at once if it would close a simple cycle.
        for (const { pid, outcome } of actors)
          if (!signalled.includes(pid) && !rows.some((row) => row.pid === pid))
            expect(await outcome, JSON.stringify(sample)).toMatchObject({ code: '40P01' });

        if (acts[0]?.rule.action === 'terminate')
          actors.splice(
            actors.findIndex(({ pid }) => pid === signalled[0]),
            1,
          );
        for (const actor of actors) {
          while (actor.isBusy)
            await Promise.all([stage.admin.query(`select pg_cancel_backend(${actor.pid})`), sleep(2)]);
          // A late cancel can hit the rollback.
          while (await actor.start('rollback').outcome);
        }
      }
    });
    if (process.env.GUARD_RUNS) console.log(tally);
    expect(tally.acted).toBeGreaterThan(runs.numRuns / 5);
  });
});
