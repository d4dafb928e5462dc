import { InputError } from '../../agent/errors.js';
import { Guard } from '../../collector/guard/guard.js';
import type { GuardRule } from '../../collector/guard/rules.js';
import { OUTCOMES, type Outcome } from '../../collector/guard/signals.js';
import type { Metrics } from '../../collector/telemetry/metrics.js';
import type { ListenAddress, PrometheusEndpoint } from '../../collector/telemetry/prometheus.js';
import { queryShower } from '../../collector/text/redact.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import { Alerts } from '../../collector/tracker/alerts.js';
import type { Monitor } from '../../collector/watch/monitor.js';
import { Webhook } from '../../collector/watch/webhook.js';
import { eventOf, guardEventOf } from '../../tui/reports/events.js';
import type { GuardEvent, WatchEvent } from '../../tui/reports/json-types.js';
import { printableJson } from '../../tui/rows/printable.js';
import { readInput } from '../io/input-file.js';
import { warn } from '../io/process.js';

export interface SentryOptions {
  format: 'text' | 'json';
  webhook?: string;
  metrics?: ListenAddress;
  guard?: string;
  dryRun?: boolean;
  interval: number;
  keepLiterals?: boolean;
}

const RULES_BYTES = 1 << 20;
/** Well above the time that a look at a server that does not answer can take. */
const LATE_LOOK_MILLIS = 30_000;

/** All that `watch` does with a verdict: the guard's action, the events and the metrics. */
export class Sentry {
  private readonly alerts = new Alerts();
  private readonly acts = new Map<Outcome, number>(OUTCOMES.map((outcome) => [outcome, 0]));
  private readonly webhook: Webhook | undefined;
  private guard: Guard | undefined;
  private served: { endpoint: PrometheusEndpoint; metrics: Metrics } | undefined;

  private constructor(
    private readonly options: SentryOptions,
    private readonly print: (line: string) => void,
  ) {
    this.webhook = options.webhook ? new Webhook(options.webhook, warn) : undefined;
  }

  /** Refuses whatever is wrong with the options. It takes no look. */
  static async open(
    monitor: Monitor,
    options: SentryOptions,
    print: (line: string) => void,
  ): Promise<Sentry> {
    const { guard, dryRun, metrics } = options;
    if (dryRun && guard === undefined) throw new InputError('--dry-run needs --guard');
    const sentry = new Sentry(options, print);
    if (guard !== undefined) sentry.guard = new Guard(await readRules(guard), monitor, { dryRun, warn });
    if (metrics) await sentry.serve(metrics);
    return sentry;
  }

  async add(verdict: LinkedVerdict): Promise<void> {
    const showQuery = queryShower(this.options.keepLiterals);
    for (const alert of this.alerts.next(verdict)) this.tell(eventOf(alert, verdict.takenAt, showQuery));
    this.served?.metrics.add(verdict);
    const act = await this.guard?.next(verdict, this.alerts.incidents.open);
    if (!act) return;
    this.acts.set(act.outcome, this.acts.get(act.outcome)! + 1);
    for (const alert of this.alerts.raise(act.incident))
      this.tell(eventOf(alert, verdict.takenAt, showQuery));
    this.tell(guardEventOf(act, Date.now(), showQuery));
  }

  async close(): Promise<void> {
    this.served?.endpoint.close();
    await this.webhook?.close();
  }

  private tell(event: WatchEvent | GuardEvent): void {
    const json = printableJson(JSON.stringify(event));
    this.print(this.options.format === 'json' ? json : `${event.time} ${event.id} ${event.text}`);
    this.webhook?.post(json);
  }

  private async serve(address: ListenAddress): Promise<void> {
    const [{ Metrics }, { PrometheusEndpoint }] = await Promise.all([
      import('../../collector/telemetry/metrics.js'),
      import('../../collector/telemetry/prometheus.js'),
    ]);
    const endpoint = new PrometheusEndpoint();
    const { meter } = endpoint;
    const { webhook, guard } = this;
    this.served = { endpoint, metrics: new Metrics(meter, this.options.interval + LATE_LOOK_MILLIS) };
    if (webhook)
      meter
        .createObservableCounter('waitgraph.webhook.dropped', {
          description: 'Events that were not delivered',
        })
        .addCallback((result) => result.observe(webhook.dropped));
    if (guard)
      meter
        .createObservableCounter('waitgraph.guard.actions', { description: 'What the guard did or tried' })
        .addCallback((result) => this.acts.forEach((acts, outcome) => result.observe(acts, { outcome })));
    await endpoint.listen(address);
  }
}

const readRules = async (file: string): Promise<GuardRule[]> =>
  readInput(file, RULES_BYTES, (await import('../../collector/guard/rules.js')).parseRules);
