import { describe, expect, test } from 'vitest';
import { doctorReport } from '../../dist/tui/reports/doctor.js';
import { waitgraph } from '../support/cli.js';
import { useGreenplum, usePostgres } from '../support/servers.js';

test.for([
  ['postgresql', 180001, 'PostgreSQL 18.1', undefined],
  ['postgresql', 190000, 'PostgreSQL 19.0', 'untested'],
  ['postgresql', 200000, 'PostgreSQL 20devel', 'PostgreSQL 20devel is newer than waitgraph knows'],
  ['greenplum6', 90426, 'Greenplum 6.24.3', undefined],
  ['greenplum7', 120012, 'Greenplum 8.0.0', 'Greenplum 8.0.0 is newer than waitgraph knows'],
  ['cloudberry', 160009, 'Cloudberry 3.0.0', 'untested'],
  ['cloudberry', 180001, 'Cloudberry 4.0.0', 'Cloudberry 4.0.0 is newer than waitgraph knows'],
])('what doctor says of %s %i', ([family, versionNumber, version, remark]) => {
  const engine = { family, versionNumber, version };
  const instances = [{ server: 'db:5432', cluster: null, source: 'sql', blindSpots: [], engine }];
  const report = doctorReport({ instances, blindSpots: [] });
  expect(/untested|\w+ \S+ is newer than waitgraph knows/.exec(report)?.[0]).toBe(remark);
});

let roles = 0;

async function createRole({ stage, server }) {
  const user = `role${++roles}`;
  await stage.admin.query(`create role ${user} login password '${server.password}'`);
  return user;
}

async function doctorAs({ stage }, user) {
  const uri = Object.assign(new URL(stage.uri), { username: user });
  const { status, stdout } = await waitgraph(['doctor', uri.href]);
  expect(status, stdout).toBe(0);
  return stdout;
}

/** Compares what doctor says with what the server does, and returns it. */
async function checkedRights(world, user, more = {}) {
  const { stage } = world;
  const report = await doctorAs(world, user);
  const me = await stage.actor('me', { user });
  const victims = {
    'its own sessions': (await stage.actor('victim', { user })).pid,
    "other ordinary roles' sessions": (await stage.actor('victim', { user: await createRole(world) })).pid,
    "superusers' sessions": (await stage.actor('victim')).pid,
    ...more,
  };
  const allowed = [];
  for (const [whom, pid] of Object.entries(victims)) {
    const refusal = await me.start(`select pg_cancel_backend(${pid})`).outcome;
    expect(refusal?.code ?? '42501').toBe('42501');
    expect(report).toMatch(new RegExp(`^  ${refusal ? 'no' : 'yes'} +${whom}`, 'm'));
    allowed.push(!refusal);
  }
  return { report, allowed };
}

describe('whom a role may signal on PostgreSQL', () => {
  const world = usePostgres({ autovacuum: 'on', autovacuum_naptime: 1 });

  async function slowAutovacuum({ admin }) {
    await admin.query(`create table slow with (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)
      as select generate_series(1, 100000) as id`);
    const worker = "select pid from pg_stat_activity where query like 'autovacuum: %slow%'";
    await expect.poll(async () => (await admin.query(worker)).rowCount).toBe(1);
    return { 'autovacuum workers': (await admin.query(worker)).rows[0].pid };
  }

  test("is what the server allows, before and after doctor's own fix, and as a superuser", async () => {
    const { admin } = world.stage;
    const [user, worker] = [await createRole(world), await slowAutovacuum(world.stage)];
    const plain = await checkedRights(world, user, worker);
    expect(plain.allowed).toEqual([true, false, false, false]);
    await admin.query(/GRANT pg_signal_backend .*/.exec(plain.report)[0]);
    expect((await checkedRights(world, user, worker)).allowed).toEqual([true, true, false, false]);
    await admin.query(
      `alter role ${user} noinherit; revoke pg_signal_backend from ${user}; grant pg_signal_backend to ${user}`,
    );
    expect((await checkedRights(world, user, worker)).allowed).toEqual([true, false, false, false]);
    await admin.query(`alter role ${user} superuser`);
    expect((await checkedRights(world, user, worker)).allowed).toEqual([true, true, true, true]);
  });

  test('is narrowed by revoked functions', async () => {
    const user = await createRole(world);
    await world.stage.admin.query('revoke execute on function pg_terminate_backend from public');
    expect(await doctorAs(world, user)).toContain(`Role ${user} may cancel (for both it needs`);
    await world.stage.admin.query('revoke execute on function pg_cancel_backend from public');
    expect(await doctorAs(world, user)).toContain(`Role ${user} may cancel and terminate nothing`);
  });
});

describe('whom a role may signal on Greenplum', () => {
  const world = useGreenplum();

  test('is what the coordinator allows', async () => {
    const user = await createRole(world);
    expect((await checkedRights(world, user)).allowed).toEqual([true, false, false]);
  });
});
