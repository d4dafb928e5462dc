import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';

/** Looks until the verdict has one finding, whose summary matches. */
export const foundOn = (server, summary, options = {}) =>
  withMonitor([server], options, async (monitor) => {
    for (const deadline = Date.now() + 30_000; ; await sleep(250)) {
      const verdict = await monitor.next();
      const isFound = verdict.findings.length === 1 && summary.test(verdict.headline);
      if (isFound) return verdict;
      if (Date.now() > deadline) expect.fail(`never found ${summary}: ${verdict.headline}`);
    }
  });

export const firstCommand = ({ findings }) =>
  findings[0].remedies.find(({ commands }) => commands.length > 0);
export const kindsOf = ({ actions }) => actions.map(({ kind }) => kind);

export function makeFifo({ directory }, name) {
  execFileSync('mkfifo', ['-m', '666', join(directory, name)]);
  return join(directory, name);
}

/** Whether the actor's statement outlasts this signal. */
export async function survives({ admin }, actor, signal) {
  await admin.query(`select pg_${signal}_backend(${actor.pid})`);
  await sleep(300);
  const { rows } = await admin.query(`select state from pg_stat_activity where pid = ${actor.pid}`);
  return actor.isBusy && rows[0]?.state === 'active';
}
