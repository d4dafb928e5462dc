import { OTLPTraceExporter as GrpcExporter } from '@opentelemetry/exporter-trace-otlp-grpc';
import { OTLPTraceExporter as JsonExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { OTLPTraceExporter as ProtobufExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import { core } from '@opentelemetry/sdk-node';
import type { SpanExporter } from '@opentelemetry/sdk-trace';
import { InputError, messageOf, within } from '../../agent/errors.js';
import type { Sdk } from './sdk.js';
import type { TraceSpan } from './spans.js';

const EXPORTERS = { 'http/protobuf': ProtobufExporter, 'http/json': JsonExporter, grpc: GrpcExporter };
type Protocol = keyof typeof EXPORTERS;
const isProtocol = (name: string): name is Protocol => Object.hasOwn(EXPORTERS, name);

/** One piece of a queue of 5,000 waiters. */
const QUEUE_SPANS = 16_384;
const BATCH_SPANS = 256;
const EXPORT_MILLIS = 30_000;

function setting(
  signal: 'TRACES' | 'METRICS',
  name: string,
): { variable: string; value: string | undefined } {
  const own = `OTEL_EXPORTER_OTLP_${signal}_${name}`;
  const variable = core.getStringFromEnv(own) ? own : `OTEL_EXPORTER_OTLP_${name}`;
  return { variable, value: core.getStringFromEnv(variable)?.trim() };
}

/** The SDK would fall back to its default for what it cannot read, and so send to a place that nobody chose. */
export function checkedProtocol(signal: 'TRACES' | 'METRICS'): Protocol {
  const { variable, value: protocol = 'http/protobuf' } = setting(signal, 'PROTOCOL');
  if (!isProtocol(protocol)) throw new InputError(`${variable} must be http/protobuf, http/json or grpc`);
  const endpoint = setting(signal, 'ENDPOINT');
  if (!endpoint.value) return protocol;
  const url =
    protocol === 'grpc' && !endpoint.value.includes('://') ? `http://${endpoint.value}` : endpoint.value;
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url))
    throw new InputError(`${endpoint.variable} must be a URL that starts with http:// or https://`);
  return protocol;
}

/** False if the environment turns traces off. */
export function wantsTraces(): boolean {
  const names = core.getStringListFromEnv('OTEL_TRACES_EXPORTER') ?? ['otlp'];
  if (names.includes('none')) return false;
  if (!names.includes('otlp')) throw new InputError('OTEL_TRACES_EXPORTER must be otlp or none');
  return true;
}

export const positive = (variable: string, fallback: number): number => {
  const value = Math.floor(core.getNumberFromEnv(variable) ?? 0);
  return value > 0 ? value : fallback;
};

/** Sends spans in the background, one batch at a time. Unlike the SDK's own queue, it counts what it loses. */
export class Sender {
  delivered = 0;
  dropped = 0;
  /** Why the latest were dropped. */
  failure = '';
  readonly batchSpans = positive('OTEL_BSP_MAX_EXPORT_BATCH_SIZE', BATCH_SPANS);
  private readonly queueSpans = positive('OTEL_BSP_MAX_QUEUE_SIZE', QUEUE_SPANS);
  private readonly exportMillis = positive('OTEL_BSP_EXPORT_TIMEOUT', EXPORT_MILLIS);
  private readonly exporter: SpanExporter = new EXPORTERS[checkedProtocol('TRACES')]();
  private readonly queue: TraceSpan[] = [];
  private sending: Promise<void> | undefined;
  private inFlight = 0;

  constructor(private readonly sdk: Sdk) {
    sdk.onRejected = (spans, reason) => {
      this.delivered -= spans;
      this.drop(spans, `the endpoint rejected them${reason && `: ${reason}`}`);
    };
  }

  /** Returns at once. They may fill the queue up to `share` of its size. */
  enqueue(spans: TraceSpan[], share = 1): void {
    const kept = spans.slice(0, Math.max(0, this.queueSpans * share - this.queue.length));
    for (const span of kept) this.queue.push(span);
    this.drop(spans.length - kept.length, 'the endpoint does not keep up');
    if (this.queue.length > 0) this.sending ??= this.drain();
  }

  /** Waits for the queue to empty. What is left after `millis` is dropped. */
  async flush(millis: number): Promise<void> {
    await within(millis, this.sending ?? Promise.resolve(), 'no answer').catch((error: unknown) =>
      this.drop(this.queue.splice(0).length + this.inFlight, this.failure || messageOf(error)),
    );
  }

  async send(batch: TraceSpan[]): Promise<void> {
    this.inFlight = batch.length;
    try {
      const answer = new Promise<core.ExportResult>((resolve) =>
        this.exporter.export(this.sdk.convert(batch), resolve),
      );
      const { code, error } = await within(this.exportMillis, answer, 'no answer');
      if (code !== core.ExportResultCode.SUCCESS) throw error ?? new Error('the export failed');
      this.delivered += batch.length;
    } catch (error) {
      const status = (error as { code?: unknown }).code;
      const isHttp = typeof status === 'number' && status >= 100;
      this.drop(batch.length, isHttp ? `HTTP ${status} ${messageOf(error)}` : messageOf(error));
    }
    this.inFlight = 0;
  }

  private async drain(): Promise<void> {
    while (this.queue.length > 0) await this.send(this.queue.splice(0, this.batchSpans));
    this.sending = undefined;
  }

  private drop(spans: number, reason: string): void {
    this.dropped += spans;
    if (spans > 0) this.failure = reason;
  }
}
