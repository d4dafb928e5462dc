import { Guard } from '../../dist/collector/guard/guard.js';
import { parseRules } from '../../dist/collector/guard/rules.js';

/** A guard whose looks the test takes, with no pause between them. */
export function guardOn(monitor, rules, options) {
  const [acts, warnings] = [[], []];
  const guard = new Guard(parseRules(JSON.stringify(rules)), monitor, {
    warn: (text) => warnings.push(text),
    ...options,
  });
  async function look(times, alter = (verdict) => verdict) {
    while (times-- > 0) {
      const verdict = await alter(await monitor.next());
      const act = await guard.next(verdict, monitor.update.incidents);
      if (act) acts.push(act);
    }
    return acts.map(({ outcome, target }) => [outcome, target.backend.pid]);
  }
  return { look, acts, warnings };
}

/** From now on the monitor sees what it would from another host. */
export function loseHost(monitor) {
  for (const agent of monitor.agents) agent.hosts.inspect = async () => {};
  return monitor;
}

/**
 * Makes every commit wait on WALWrite, as a hung disk does, until the returned function is called. A backend sleeps
 * out its commit_delay with that lock, and is stopped there. The server needs `fsync` on.
 */
export async function walStaller(stage, freeze) {
  const local = 'set synchronous_commit = local';
  const holder = await stage.session('disk', local, 'set commit_delay = 100000', 'set commit_siblings = 0');
  const probe = await stage.session('disk', local, 'create table written ()');
  const write = 'insert into written default values';
  const shows = async ({ pid }, condition) =>
    (await stage.admin.query(`select from pg_stat_activity where pid = ${pid} and ${condition}`)).rowCount >
    0;
  return async () => {
    for (;;) {
      holder.start(write);
      while (
        holder.isBusy &&
        !(await shows(holder, "backend_xid is not null and query_start < now() - '5ms'::interval"))
      );
      const thaw = freeze(holder.pid);
      const end = () => (thaw(), Promise.all([holder.outcome, probe.outcome]));
      probe.start(write);
      while (
        probe.isBusy &&
        !(await shows(probe, "wait_event = 'WALWrite' and query_start < now() - '30ms'::interval"))
      );
      if (probe.isBusy) return end;
      await end();
    }
  };
}
