import { existsSync } from 'node:fs';
import { messageOf } from '../../../agent/errors.js';
import type { ProbeEvent } from '../../../agent/probes/event.js';
import type { Node } from '../../../collector/graph/node.js';
import { Backlog } from '../../../collector/recording/backlog.js';
import { Encoder } from '../../../collector/recording/encoder.js';
import { saveFrames } from '../../../collector/recording/writer.js';
import type { Stacks } from '../../../collector/stacks/stacks.js';
import type { LiveTelemetry } from '../../../collector/telemetry/live.js';
import { duration } from '../../../collector/text/words.js';
import type { Update } from '../../../collector/tracker/tracker.js';
import { whyOutdated, type Assessment, type Fix } from '../../../collector/verdict/intervention.js';
import { isBlocking } from '../../../collector/verdict/verdict.js';
import { WatchLoop } from '../../../collector/watch/loop.js';
import type { Monitor } from '../../../collector/watch/monitor.js';
import type { ProbeFeed } from '../../../collector/watch/probe-feed.js';
import { clockTime, localDate } from '../chart.js';
import { newsOf, type News } from './news.js';
import type { Effect } from './source.js';

export interface LiveOptions {
  /** It has taken its first look. */
  monitor: Monitor;
  intervalMillis: number;
  keepLiterals?: boolean;
  telemetry?: LiveTelemetry;
  probes?: ProbeFeed;
}

/** Watches for a dashboard, in its thread or in another, and does what the user asks for. */
export class LiveWatch {
  private readonly loop: WatchLoop;
  private readonly encoder: Encoder;
  private readonly backlog = new Backlog();
  private stacks: Promise<Stacks> | undefined;

  constructor(private readonly options: LiveOptions) {
    this.loop = new WatchLoop(options.monitor, options.intervalMillis);
    this.encoder = new Encoder(options.keepLiterals ?? false);
    for (const look of options.monitor.looks.slice(0, -1)) this.backlog.add(this.encoder.look(look, false));
  }

  /** It begins with the monitor's last look. */
  run(show: (news: News) => void, signal: AbortSignal): Promise<void> {
    const { telemetry, probes } = this.options;
    const after = (update: Update, events: ProbeEvent[] | undefined): void => {
      const { look, verdict } = update;
      this.backlog.add(this.encoder.look(look, verdict.findings.length > 0));
      if (events?.length) this.backlog.add(this.encoder.events(events, look.takenAt));
      if (!signal.aborted)
        show({ ...newsOf(update), events, trouble: probes?.trouble ?? telemetry?.trouble });
    };
    return this.loop.publish([telemetry], { probes, signal, after });
  }

  async carryOut(effect: Effect): Promise<string | Stacks | undefined> {
    if (effect === 'save') return this.save();
    if ('stacksOf' in effect) return this.takeStacks(effect.stacksOf);
    if ('remedy' in effect) return this.apply(effect);
    return 'action' in effect ? this.signal(effect) : undefined;
  }

  /** A key that is held down must not pause the same processes over and over. */
  private async takeStacks(node: Node): Promise<string | Stacks> {
    this.stacks ??= this.options.monitor.stacks([node]).finally(() => (this.stacks = undefined));
    const stacks = await this.stacks;
    return stacks.groups.length + stacks.refusals.length > 0 ? stacks : `No stack: ${node.label} is gone.`;
  }

  private save(): string {
    const now = Date.now();
    const stem = `waitgraph-${`${localDate(now)}T${clockTime(now)}`.replace(/[-:]/g, '').replace('T', '-')}`;
    let path = `${stem}.wgr`;
    for (let copy = 2; existsSync(path); copy++) path = `${stem}-${copy}.wgr`;
    const frames = this.backlog.frames();
    saveFrames(path, frames);
    return `Saved the last ${duration(frames.at(-1)!.time - frames[0]!.time)} to ${path}`;
  }

  private async apply(fix: Fix): Promise<string> {
    const reason = whyOutdated(fix, await this.loop.lookNow());
    if (reason) return `Nothing was done: ${reason}.`;
    const { steps } = fix;
    const failures: string[] = [];
    for (const { action, target, scope } of steps) {
      try {
        if (!(await this.options.monitor.signal(target, action, scope)))
          failures.push(`${target.label} has ended or moved on`);
      } catch (error) {
        failures.push(`could not ${action} ${target.label}: ${messageOf(error)}`);
      }
    }
    if (failures.length === 0) return `Applied: ${fix.remedy.title}.`;
    const done = steps.length - failures.length;
    return `${done > 0 ? `Applied ${done} of ${steps.length} steps` : 'Nothing was done'}: ${failures.join('; ')}.`;
  }

  private async signal({ action, target, blocksOthers }: Assessment): Promise<string> {
    try {
      if (blocksOthers && !isBlocking(await this.loop.lookNow(), target))
        return `Nothing was done: ${target.label} has ended or moved on, and blocks nobody now.`;
      const wasDone = await this.options.monitor.signal(target, action);
      if (action === 'release')
        return wasDone ? `Released ${target.label}.` : `${target.label} is no longer held.`;
      return wasDone
        ? `Asked ${target.label} to ${action}.`
        : `Nothing was done: ${target.label} has ended or moved on to another transaction.`;
    } catch (error) {
      return `Could not ${action} ${target.label}: ${messageOf(error)}`;
    }
  }
}
