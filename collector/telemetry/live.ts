import { metrics } from '@opentelemetry/api';
import { core } from '@opentelemetry/sdk-node';
import { within } from '../../agent/errors.js';
import type { ProbeEvent } from '../../agent/probes/event.js';
import { queryShower } from '../text/redact.js';
import { count } from '../text/words.js';
import type { Update } from '../tracker/tracker.js';
import { linked } from '../verdict/plain.js';
import type { Subscriber } from '../watch/loop.js';
import { readersFromEnvironment } from './metric-readers.js';
import { Metrics, whole } from './metrics.js';
import { SCOPE, Sdk } from './sdk.js';
import { Sender, wantsTraces } from './sender.js';
import { SpanBuilder } from './span-builder.js';

/** Someone has asked us to quit, and should not be kept waiting by a dead endpoint. */
const EXIT_MILLIS = 3000;
/** A flood of brief waits must leave room in the queue for a hang. */
const PROBED_SHARE = 0.5;

/** Sends traces and metrics of verdicts as they come. Nothing here waits for the network until `close`. */
export class LiveTelemetry implements Subscriber {
  private readonly sdk: Sdk;
  private readonly sender: Sender | undefined;
  private readonly metrics: Metrics;
  private readonly spans: SpanBuilder;

  constructor(keepLiterals: boolean | undefined, warn: (message: string) => void) {
    const isDisabled = core.getBooleanFromEnv('OTEL_SDK_DISABLED');
    if (isDisabled) warn('OTEL_SDK_DISABLED is set, so nothing is sent');
    const withTraces = !isDisabled && wantsTraces();
    this.sdk = new Sdk({ metricReaders: isDisabled ? undefined : readersFromEnvironment, log: warn });
    this.sender = withTraces ? new Sender(this.sdk) : undefined;
    const meter = metrics.getMeter(SCOPE);
    this.metrics = new Metrics(meter);
    meter
      .createObservableCounter('waitgraph.spans.dropped', whole('{span}', 'Spans that were not delivered'))
      .addCallback((result) => result.observe(this.dropped));
    this.spans = new SpanBuilder({ showQuery: queryShower(keepLiterals), inPieces: true });
  }

  get dropped(): number {
    return this.sender?.dropped ?? 0;
  }

  /** What has been lost, and why. */
  get trouble(): string | undefined {
    const { sender } = this;
    return sender?.dropped ? `dropped ${count(sender.dropped, 'span')}: ${sender.failure}` : undefined;
  }

  add(update: Update): void {
    this.metrics.add(update);
    this.sender?.enqueue(this.spans.next(linked(update.verdict)));
  }

  addEvents(events: ProbeEvent[]): void {
    this.sender?.enqueue(this.spans.addEvents(events), PROBED_SHARE);
  }

  async close(): Promise<void> {
    this.sender?.enqueue(this.spans.finish());
    await Promise.allSettled([
      this.sender?.flush(EXIT_MILLIS),
      within(EXIT_MILLIS, this.sdk.shutdown(), 'no answer'),
    ]);
  }
}
