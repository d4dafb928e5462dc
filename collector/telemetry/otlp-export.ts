import { JsonTraceSerializer } from '@opentelemetry/otlp-transformer';
import { core } from '@opentelemetry/sdk-node';
import { count } from '../text/words.js';
import { Sdk } from './sdk.js';
import { Sender, wantsTraces } from './sender.js';
import type { TraceSpan } from './spans.js';

const JSON_BATCH_SPANS = 512;

function* batches<T>(items: Iterable<T>, size: number): Generator<T[]> {
  let batch: T[] = [];
  for (const item of items) {
    if (batch.push(item) < size) continue;
    yield batch;
    batch = [];
  }
  if (batch.length > 0) yield batch;
}

/** Returns how many it sent, and fails at the first that is not delivered. */
export async function sendSpans(spans: Iterable<TraceSpan>, log: (message: string) => void): Promise<number> {
  if (core.getBooleanFromEnv('OTEL_SDK_DISABLED'))
    throw new Error('nothing was sent: OTEL_SDK_DISABLED is set');
  if (!wantsTraces()) throw new Error('nothing was sent: OTEL_TRACES_EXPORTER is none');
  const sender = new Sender(new Sdk({ log }));
  for (const batch of batches(spans, sender.batchSpans)) {
    await sender.send(batch);
    if (sender.dropped > 0)
      throw new Error(
        `could not deliver the trace: ${sender.failure} (${count(sender.delivered, 'span')} got through)`,
      );
  }
  return sender.delivered;
}

/** One ExportTraceServiceRequest on one line, in pieces of text. */
export function* otlpJson(spans: Iterable<TraceSpan>, log: (message: string) => void): Generator<string> {
  // That switch is about sending.
  delete process.env.OTEL_SDK_DISABLED;
  const sdk = new Sdk({ log });
  let separator = '';
  yield '{"resourceSpans":[';
  for (const batch of batches(spans, JSON_BATCH_SPANS)) {
    const request = new TextDecoder().decode(JsonTraceSerializer.serializeRequest(sdk.convert(batch)));
    for (const group of (JSON.parse(request) as { resourceSpans: object[] }).resourceSpans) {
      yield separator + JSON.stringify(group);
      separator = ',';
    }
  }
  yield ']}\n';
}
