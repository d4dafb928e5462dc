import type { Update } from '../../collector/tracker/tracker.js';
import { sawAServer } from '../../collector/verdict/reach.js';
import { namedServers } from '../../collector/verdict/verdict.js';
import { WatchLoop, type Subscriber } from '../../collector/watch/loop.js';
import { Monitor } from '../../collector/watch/monitor.js';
import { ProbeFeed } from '../../collector/watch/probe-feed.js';
import { EXIT, warn } from '../io/process.js';
import { warnOfFailures } from './failures.js';
import type { LiveOptions } from './telemetry.js';

export interface FollowOptions extends LiveOptions {
  for?: number;
  interval: number;
}

/** Watches until the time is up or a signal comes, which is how it is meant to end. False if no server was ever seen. */
export async function follow(
  monitor: Monitor,
  subscribers: (Subscriber | undefined)[],
  { interval, for: forMillis }: FollowOptions,
  signal: AbortSignal,
  probes?: ProbeFeed,
): Promise<boolean> {
  const parts = [...subscribers, probes];
  let [sawServer, failing] = [false, ''];
  let troubles: (string | undefined)[] = [];
  /** Says once, when it begins, that a server or a part has failed. */
  const after = ({ verdict }: Update): void => {
    const failed = namedServers(verdict)
      .flatMap(({ server, failure }) => (failure ? server : []))
      .join();
    if (failed !== failing) warnOfFailures(verdict);
    failing = failed;
    for (const [index, part] of parts.entries()) if (part?.trouble && !troubles[index]) warn(part.trouble);
    troubles = parts.map((part) => part?.trouble);
    sawServer ||= sawAServer(verdict);
  };
  await new WatchLoop(monitor, interval).publish(subscribers, { probes, signal, forMillis, after });
  process.exitCode = sawServer ? EXIT.worked : EXIT.failed;
  return sawServer;
}
