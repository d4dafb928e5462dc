import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { judgeAll } from '../../dist/collector/recording/cursor.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { queryShower } from '../../dist/collector/text/redact.js';
import { linked } from '../../dist/collector/verdict/plain.js';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { track } from '../../dist/samples/capture.js';
import { reportOf } from '../../dist/tui/reports/json.js';
import { recordLooks } from './recordings.js';
import { withoutHost } from './servers.js';

const jsonOf = (verdict, keepLiterals) =>
  JSON.parse(JSON.stringify(reportOf(linked(verdict), queryShower(keepLiterals))));
const adviceIn = ({ status, findings, notices }) => ({
  status,
  findings: findings.map(({ kind, cause, prevention }) => ({ kind, cause, prevention })),
  notices: notices.map(({ kind, summary, advice }) => ({ kind, summary, advice })),
});

/**
 * A snapshot's JSON, with its literals. Its recording, which has none, must give the same advice. So must its looks
 * without the host's facts, unless `needsHost`.
 */
export async function answerOf(servers, { needsHost = false, ...criteria } = {}) {
  const looks = [];
  const { verdict } = await withMonitor([servers].flat(), criteria, async (monitor) => {
    const take = monitor.take.bind(monitor);
    monitor.take = (...args) => take(...args).then((update) => (looks.push(update.look), update));
    await monitor.snapshot();
    return monitor.update;
  });
  const live = adviceIn(jsonOf(verdict, false));
  const recording = new Recording(recordLooks(looks));
  expect(adviceIn(jsonOf([...judgeAll(recording, criteria)].at(-1).verdict, false))).toEqual(live);
  recording.close();
  const sqlAlone = jsonOf(track(looks.map(withoutHost), criteria).at(-1).verdict, true);
  const report = jsonOf(verdict, true);
  if (!needsHost) expect(adviceIn(sqlAlone).findings).toEqual(adviceIn(report).findings);
  return { ...report, finding: report.findings[0], sqlAlone, looks };
}

export const preventionOn = async (stage, options) =>
  (await answerOf(stage.uris, options)).finding.prevention;

/** The statements in the line of a prevention that matches. */
export function sqlIn(prevention, pattern) {
  const line = prevention?.split('\n').find((each) => pattern.test(each));
  expect(line, `${pattern} in ${prevention}`).toBeDefined();
  return line
    .slice(line.search(/: (?=[A-Za-z]+ .*;$)/) + 2)
    .split(/; ?/)
    .slice(0, -1);
}

/** A login role that may do anything to the tables, but is no superuser. Roles outlive a test's database. */
export async function roleOn(stage, name) {
  const role = `${name}_${stage.database}`;
  await stage.admin.query(`
    create role ${role} login password '${stage.server.password}';
    grant all on schema public to ${role}; grant all on all tables in schema public to ${role}`);
  return {
    role,
    session: async (application, ...statements) =>
      (await stage.actor(application, { user: role })).run(...statements),
  };
}

/** Whether any session still waits for a lock a moment from now. */
export async function isAnyoneWaiting({ admin }, ...actors) {
  await sleep(200);
  const { rows } = await admin.query('select from pg_locks where not granted and pid = any ($1)', [
    actors.map(({ pid }) => pid),
  ]);
  return rows.length > 0;
}

export const versionOf = async ({ admin }) =>
  Number((await admin.query('show server_version_num')).rows[0].server_version_num);

export async function endAll(stage, ...actors) {
  const pids = actors.map(({ pid }) => pid).join();
  await stage.admin.query(`select pg_terminate_backend(pid) from unnest(array[${pids}]) pid`);
  await stage.until(`select where not exists (select from pg_stat_activity where pid in (${pids}))`);
}

export const cancel = async ({ admin }, actor) =>
  (await admin.query('select pg_cancel_backend($1)', [actor.pid])) && actor.outcome;

/** `gate()` waits for an advisory lock, and so keeps a statement in the midst of its work for as long as we like. */
export const GATE = `create function gate(v int) returns int immutable language plpgsql as
    $$ begin perform pg_advisory_xact_lock_shared(1); return v; end $$;`;
