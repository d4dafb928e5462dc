import type { Monitor } from '../../collector/watch/monitor.js';
import type { ProbeFeed } from '../../collector/watch/probe-feed.js';

export interface ProbingOptions {
  probe?: boolean;
  probeRelation?: string[];
  probeAll?: boolean;
}

/** No probe outlives `work`. */
export async function withProbes<T>(
  monitor: Monitor,
  { probe, probeRelation, probeAll }: ProbingOptions,
  work: (feed: ProbeFeed | undefined) => Promise<T>,
): Promise<T> {
  if (!probe) return work(undefined);
  const { ProbeFeed } = await import('../../collector/watch/probe-feed.js');
  const { armedLine } = await import('../../tui/reports/trace.js');
  const selection = { relation: probeRelation, locks: probeAll };
  const feed = new ProbeFeed((listener, signal) => monitor.trace(selection, listener, signal));
  try {
    const purpose =
      probeRelation || probeAll
        ? 'for gets, waits and releases'
        : 'for waits; --probe-relation or --probe-all adds held times';
    process.stderr.write(armedLine(await feed.arm(), purpose));
    return await work(feed);
  } finally {
    await feed.close();
  }
}
