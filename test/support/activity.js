import { TimeAccount } from '../../dist/collector/activity/account.js';
import { summariseTime } from '../../dist/collector/activity/summary.js';
import { Judge } from '../../dist/collector/verdict/judge.js';
import { WatchLoop } from '../../dist/collector/watch/loop.js';
import { watch, withoutHost } from './servers.js';

/** What the looks of this long add up to, with the host's facts and with SQL alone. */
export const accountFor = (uri, millis, intervalMillis, meanwhile) =>
  watch(uri, async (monitor) => {
    const [judge, withHost, sqlAlone] = [new Judge(), new TimeAccount(), new TimeAccount()];
    let work;
    for await (const verdict of new WatchLoop(monitor, intervalMillis).verdicts(undefined, millis)) {
      work ??= meanwhile?.();
      withHost.add(verdict);
      sqlAlone.add(judge.next(withoutHost(monitor.looks.at(-1))));
    }
    await work;
    return [withHost, sqlAlone].map((account) => summariseTime(account));
  });
