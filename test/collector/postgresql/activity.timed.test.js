import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { TimeAccount } from '../../../dist/collector/activity/account.js';
import { summariseTime } from '../../../dist/collector/activity/summary.js';
import { accountFor } from '../../support/activity.js';
import { usePostgres, watch } from '../../support/servers.js';

describe('roots', () => {
  const world = usePostgres();
  const sessionsBy = ({ top, watchedMillis }) =>
    Object.fromEntries(
      top.root.map(({ name, sessionMillis }) => [/\((\w+)\)/.exec(name)[1], sessionMillis / watchedMillis]),
    );

  test('that share a waiter answer only for those behind them', async () => {
    const { stage } = world;
    await stage.admin.query('create table a (); create table b (); create table c ()');
    await stage.session('first', 'begin', 'select from a', 'lock b');
    await stage.session('second', 'begin', 'select from a');
    await (await stage.session('migration', 'begin')).block('lock a');
    for (const table of ['a', 'b']) await (await stage.actor('reader')).block(`select from ${table}`);
    for (const summary of await accountFor(stage.uri, 1000, 500))
      expect(sessionsBy(summary)).toEqual({ first: expect.closeTo(2), second: expect.closeTo(1) });
  });

  test('are not charged for a waiter that has given up', async () => {
    const { stage } = world;
    await stage.admin.query('create table a ()');
    await stage.session('holder', 'begin', 'lock a');
    const waiter = await stage.actor('migration');
    await watch(stage.uri, async (monitor) => {
      const account = new TimeAccount();
      for (let tries = 0; tries < 3; tries++) {
        await waiter.block('select from a');
        account.add(await monitor.next());
        await sleep(500);
        account.add(await monitor.next());
        await stage.admin.query('select pg_cancel_backend($1)', [waiter.pid]);
        await waiter.outcome;
        await sleep(500);
        const from = monitor.latest.takenAt;
        account.add(await monitor.next());
        expect(summariseTime(account, { from, until: Infinity }).sessionMillis).toBe(0);
      }
      expect(monitor.latest.findings).toMatchObject([{ paused: true }]);
    });
  });
});
