import { existsSync } from 'node:fs';
import { messageOf } from '../../../agent/errors.js';
import { whyOutdated, type Assessment, type Fix } from '../../../collector/verdict/intervention.js';
import type { Node } from '../../../collector/graph/node.js';
import { Backlog } from '../../../collector/recording/backlog.js';
import { Encoder } from '../../../collector/recording/encoder.js';
import { saveFrames } from '../../../collector/recording/writer.js';
import type { Stacks } from '../../../collector/stacks/stacks.js';
import type { LiveTelemetry } from '../../../collector/telemetry/live.js';
import { duration } from '../../../collector/text/words.js';
import { isBlocking, type LinkedVerdict } from '../../../collector/verdict/verdict.js';
import { History } from '../../../collector/tracker/history.js';
import { WatchLoop } from '../../../collector/watch/loop.js';
import type { Monitor } from '../../../collector/watch/monitor.js';
import type { ProbeFeed } from '../../../collector/watch/probe-feed.js';
import { clockTime, localDate } from '../chart.js';
import type { Effect, Source } from './source.js';

export interface LiveOptions {
  /** What to show until the monitor has looked again. */
  first: LinkedVerdict;
  /** The verdicts that led up to it. */
  earlier?: LinkedVerdict[];
  monitor: Monitor;
  intervalMillis: number;
  keepLiterals?: boolean;
  telemetry?: LiveTelemetry;
  probes?: ProbeFeed;
}

export class LiveSource implements Source {
  private verdict: LinkedVerdict;
  private readonly loop: WatchLoop;
  private readonly encoder: Encoder;
  private readonly backlog = new Backlog();
  private stacks: Promise<Stacks> | undefined;

  constructor(
    private readonly options: LiveOptions,
    private readonly history = new History(),
  ) {
    this.loop = new WatchLoop(options.monitor, options.intervalMillis);
    this.encoder = new Encoder(options.keepLiterals ?? false);
    for (const look of options.monitor.looks.slice(0, -1)) this.backlog.add(this.encoder.look(look, false));
    for (const verdict of options.earlier ?? []) this.history.add(verdict);
    this.verdict = options.first;
    this.keep();
  }

  view(): ReturnType<Source['view']> {
    const { verdict, history } = this;
    const { probes, telemetry } = this.options;
    return { verdict, history, origin: 'server', trouble: probes?.trouble ?? telemetry?.trouble };
  }

  async run(changed: () => void, signal: AbortSignal): Promise<void> {
    for await (const verdict of this.loop.verdicts(signal)) {
      this.verdict = verdict;
      this.keep();
      if (signal.aborted) return;
      changed();
    }
  }

  async carryOut(effect: Effect): Promise<string | Stacks | undefined> {
    if (effect === 'save') return this.save();
    if ('stacksOf' in effect) return this.takeStacks(effect.stacksOf);
    if ('remedy' in effect) return this.apply(effect);
    return 'action' in effect ? this.signal(effect) : undefined;
  }

  /** A key that is held down must not pause the same processes over and over. */
  private async takeStacks(node: Node): Promise<string | Stacks> {
    this.stacks ??= this.options.monitor
      .stacks(this.verdict, [node])
      .finally(() => (this.stacks = undefined));
    const stacks = await this.stacks;
    return stacks.groups.length + stacks.refusals.length > 0 ? stacks : `No stack: ${node.label} is gone.`;
  }

  private keep(): void {
    const { monitor, telemetry, probes } = this.options;
    this.history.add(this.verdict);
    this.backlog.add(this.encoder.look(monitor.looks.at(-1)!, this.verdict.findings.length > 0));
    telemetry?.add(this.verdict);
    if (!probes) return;
    const events = probes.take();
    if (events.length > 0) this.backlog.add(this.encoder.events(events, this.verdict.takenAt));
    this.history.addEvents(events);
    telemetry?.addEvents(events);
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
