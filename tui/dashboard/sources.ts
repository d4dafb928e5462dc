import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../agent/errors.js';
import { whyOutdated, type Assessment, type Fix } from '../../collector/advice/intervention.js';
import type { Node } from '../../collector/graph/node.js';
import { Backlog } from '../../collector/recording/backlog.js';
import { Encoder } from '../../collector/recording/encoder.js';
import type { Player } from '../../collector/recording/player.js';
import { saveFrames } from '../../collector/recording/writer.js';
import type { Stacks } from '../../collector/stacks/stacks.js';
import type { LiveTelemetry } from '../../collector/telemetry/live.js';
import { count, duration } from '../../collector/text/words.js';
import { isBlocking, type Verdict } from '../../collector/verdict/verdict.js';
import { History } from '../../collector/watch/history.js';
import { WatchLoop } from '../../collector/watch/loop.js';
import type { Monitor } from '../../collector/watch/monitor.js';
import type { ProbeFeed } from '../../collector/watch/probe-feed.js';
import { span, widthOf, type Line } from '../rows/text.js';
import { clockTime } from './chart.js';
import type { DashboardInput } from './shown.js';
import type { State } from './state.js';

type Effect = Exclude<State['effect'], 'quit' | undefined>;

/** Where the dashboard's verdicts come from. */
export interface Source {
  view(columns: number): DashboardInput;
  /** Calls `changed` whenever there is something new to show, until `ended`. */
  run(changed: () => void, ended: AbortSignal): Promise<unknown>;
  /** Returns what to tell or show the user. */
  carryOut(effect: Effect): Promise<string | Stacks | undefined>;
}

interface LiveOptions {
  /** What to show until the monitor has looked again. */
  first: Verdict;
  /** The verdicts that led up to it. */
  earlier?: Verdict[];
  monitor: Monitor;
  intervalMillis: number;
  keepLiterals?: boolean;
  telemetry?: LiveTelemetry;
  probes?: ProbeFeed;
}

/** With a `banner`, `first` is all there is, and the banner says why. */
export type SourceOptions =
  LiveOptions | { player: Player } | { first: Verdict; earlier?: Verdict[]; banner: string };

export function sourceFor(options: SourceOptions): Source {
  if ('monitor' in options) return new LiveSource(options);
  if ('player' in options) return new ReplaySource(options.player);
  const history = new History();
  for (const verdict of [...(options.earlier ?? []), options.first]) history.add(verdict);
  return {
    view: () => ({
      verdict: options.first,
      history,
      origin: 'capture',
      banner: [span(` ${options.banner}`, 'warn')],
    }),
    run: (_changed, ended) => once(ended, 'abort'),
    carryOut: () => Promise.resolve(undefined),
  };
}

const localDate = (millis: number): string =>
  new Date(millis - new Date(millis).getTimezoneOffset() * 60_000).toISOString().slice(0, 10);

class LiveSource implements Source {
  private verdict: Verdict;
  private readonly loop: WatchLoop;
  private readonly history = new History();
  private readonly encoder: Encoder;
  private readonly backlog = new Backlog();
  private stacks: Promise<Stacks> | undefined;

  constructor(private readonly options: LiveOptions) {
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

/** Faster than this, looks are judged but not all drawn. */
const FRAME_MILLIS = 100;
const BAR_COLUMNS = { least: 8, most: 60 };

class ReplaySource implements Source {
  private interrupt = new AbortController();

  constructor(private readonly player: Player) {}

  view(columns: number): ReturnType<Source['view']> {
    const { verdict, history, recording } = this.player.cursor;
    const trouble = recording.warnings.length > 0 ? 'the file is cut short' : undefined;
    return { verdict, history, origin: 'recording', banner: this.banner(columns), trouble };
  }

  async run(changed: () => void, ended: AbortSignal): Promise<void> {
    ended.addEventListener('abort', () => this.interrupt.abort());
    while (!ended.aborted) {
      const { signal } = (this.interrupt = new AbortController());
      const delay = this.player.delayMillis;
      if (delay === undefined) await once(signal, 'abort');
      else if (await sleep(Math.max(delay, FRAME_MILLIS), true, { signal }).catch(() => false)) {
        this.player.play(Math.max(delay, FRAME_MILLIS));
        changed();
      }
    }
  }

  async carryOut(effect: Effect): Promise<string | undefined> {
    if (effect === 'save' || 'action' in effect || 'remedy' in effect || 'stacksOf' in effect)
      return undefined;
    const notice = this.player.control(effect);
    this.interrupt.abort();
    return notice;
  }

  /** The bar has a cell for each stretch of looks, raised where there are findings. */
  private banner(columns: number): Line {
    const { isPlaying, speed, cursor } = this.player;
    const { index, verdict, recording } = cursor;
    const { looks, marked, path } = recording;
    const status = isPlaying ? 'PLAYING' : index === looks - 1 ? 'END' : 'PAUSED';
    const left = [
      span(` REPLAY ${status} ${speed}x `.padEnd(21), 'warn'),
      span(` ${localDate(verdict.takenAt)} ${clockTime(verdict.takenAt)} `),
    ];
    const place = ` ${String(index + 1).padStart(String(looks).length)} of ${count(looks, 'look')}`;
    const cells = Math.max(
      BAR_COLUMNS.least,
      Math.min(BAR_COLUMNS.most, columns - widthOf(left) - place.length - 1),
    );
    const cellOf = (look: number): number => Math.round((look / Math.max(1, looks - 1)) * (cells - 1));
    const bar = Array.from({ length: cells }, () => span('─', 'faint'));
    for (const { first, last } of marked) bar.fill(span('▄', 'bad'), cellOf(first), cellOf(last) + 1);
    bar[cellOf(index)] = span('●', 'current');
    const name = span(`  ${basename(path)}`, 'faint');
    const line = [...left, ...bar, span(place, 'faint')];
    return widthOf([...line, name]) <= columns ? [...line, name] : line;
  }
}
