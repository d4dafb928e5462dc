/** A live source in a thread of its own, so that reading and judging a large server never holds up a key. */
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { MessagePort, Worker } from 'node:worker_threads';
import { messageOf } from '../../../agent/errors.js';
import type { ProbeEvent } from '../../../agent/probes/event.js';
import { summedSampleOf } from '../../../collector/activity/account.js';
import { applyDelta, difference } from '../../../collector/recording/delta.js';
import { ShapeCache } from '../../../collector/text/statement-shape.js';
import { capitalised } from '../../../collector/text/words.js';
import { History, type Resolved } from '../../../collector/tracker/history.js';
import { heldLocks } from '../../../collector/verdict/held-locks.js';
import { linked, type Verdict } from '../../../collector/verdict/plain.js';
import type { LinkedVerdict } from '../../../collector/verdict/verdict.js';
import { waitersById } from '../../../collector/verdict/why.js';
import type { DashboardInput } from '../shown.js';
import { LiveWatch, type LiveOptions } from './live.js';
import { withNews, type News } from './news.js';
import { pack, unpack } from './parcels.js';
import type { Effect, Source } from './source.js';

type Outcome = Awaited<ReturnType<Source['carryOut']>>;

/** A verdict travels as its change from the last. Little of a large hang changes, so the dashboard has little to take in. */
type ChangedNews = Omit<News, 'verdict'> & { change: unknown };
type FromThread = { news: ChangedNews } | { call: number; outcome: Outcome };
type ToThread = { call: number; effect: Effect } | { shown: true } | { end: true };

/** A dashboard whose terminal is blocked must not make verdicts pile up. */
const MOST_UNSHOWN = 2;

/** A key draws its frame in an immediate. A step that waited for one too would come between the two, and a timer does not. */
const afterKeys = (): Promise<void> => sleep(0);

const send = (port: MessagePort | Worker, message: FromThread | ToThread): void => {
  const parcels = pack(message);
  port.postMessage(
    parcels,
    parcels.map(({ buffer }) => buffer as ArrayBuffer),
  );
};

/** Hands each message over whole and in order. */
function receive<T>(port: MessagePort | Worker, handle: (message: T) => unknown): void {
  let turn = Promise.resolve();
  port.on('message', (parcels: Uint8Array[]) => {
    turn = turn.then(async () => void (await handle(await unpack<T>(parcels))));
  });
}

/** The thread's side. It returns once the dashboard has ended. */
export async function serveDashboard(port: MessagePort, options: LiveOptions): Promise<void> {
  const [watch, ending] = [new LiveWatch(options), new AbortController()];
  let [unshown, lost] = [0, 0];
  const resolved: Resolved[] = [];
  const shapes = new ShapeCache();
  let sent: Verdict | undefined;
  const show = ({ verdict, ...news }: News): void => {
    resolved.push(...news.resolved);
    if (unshown >= MOST_UNSHOWN) return void (lost += news.events?.length ?? 0);
    const gap: ProbeEvent[] = lost > 0 ? [{ event: 'lost', time: verdict.takenAt, count: lost }] : [];
    [unshown, lost] = [unshown + 1, 0];
    const events = news.events && [...gap, ...news.events];
    const sample = summedSampleOf(linked(verdict), shapes);
    const change = difference(sent, verdict) ?? {};
    sent = verdict;
    send(port, { news: { ...news, change, resolved: resolved.splice(0), sample, events } });
  };
  receive<ToThread>(port, (message) => {
    if ('shown' in message) unshown--;
    else if ('end' in message) ending.abort();
    else
      void watch
        .carryOut(message.effect)
        .catch((error: unknown) => `${capitalised(messageOf(error))}.`)
        .then((outcome) => send(port, { call: message.call, outcome }));
  });
  await Promise.race([watch.run(show, ending.signal), once(ending.signal, 'abort')]);
}

/** The dashboard's side. */
export class ThreadSource implements Source {
  /** The first verdict, or undefined if the thread has ended without one. */
  readonly first: Promise<LinkedVerdict | undefined>;
  private readonly ended: Promise<unknown>;
  private readonly history = new History();
  /** Emits each outcome under the number of its call. */
  private readonly outcomes = new EventEmitter();
  private callCount = 0;
  private received: Verdict | undefined;
  private latest!: DashboardInput;
  private changed!: () => void;

  constructor(private readonly thread: Worker) {
    this.ended = once(thread, 'exit');
    const shown = new Promise<LinkedVerdict>(
      (resolve) => (this.changed = () => resolve(this.latest.verdict)),
    );
    this.first = Promise.race([shown, this.ended.then(() => undefined)]);
    receive<FromThread>(thread, (message) =>
      'news' in message ? this.show(message.news) : this.outcomes.emit(String(message.call), message.outcome),
    );
  }

  view(): DashboardInput {
    return this.latest;
  }

  run(changed: () => void): Promise<unknown> {
    this.changed = changed;
    return this.ended;
  }

  carryOut(effect: Effect): Promise<Outcome> {
    const call = ++this.callCount;
    send(this.thread, { call, effect });
    return new Promise((resolve) => this.outcomes.once(String(call), resolve));
  }

  /** Returns once the thread has unloaded its probes and sent its telemetry. */
  async close(): Promise<void> {
    send(this.thread, { end: true });
    await this.ended;
  }

  private async show({ change, ...news }: ChangedNews): Promise<void> {
    await afterKeys();
    const verdict = (this.received = applyDelta(this.received, change) as Verdict);
    await afterKeys();
    const input = withNews(this.history, { ...news, verdict });
    // A key would have to wait for these, which are slow beside thousands of waiters.
    for (const prepare of [waitersById, heldLocks]) {
      await afterKeys();
      prepare(input.verdict);
    }
    await afterKeys();
    this.latest = input;
    this.changed();
    send(this.thread, { shown: true });
  }
}
