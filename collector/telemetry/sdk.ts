import {
  diag,
  DiagLogLevel,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
  TraceFlags,
  type HrTime,
  type SpanContext,
} from '@opentelemetry/api';
import type { MetricReader } from '@opentelemetry/sdk-metrics';
import { core, NodeSDK, resources } from '@opentelemetry/sdk-node';
import { AlwaysOnSampler, type ReadableSpan } from '@opentelemetry/sdk-trace';
import { format } from 'node:util';
import { attributesOf, type SpanIds, type TraceSpan } from './spans.js';

export const SCOPE = 'waitgraph';

interface SdkOptions {
  /** It is called once the SDK's log has a listener. */
  metricReaders?: () => MetricReader[];
  /** Gets the SDK's own log, as far as OTEL_LOG_LEVEL asks for it. */
  log: (message: string) => void;
}

type PartialSuccess = { rejectedSpans?: string; errorMessage?: string };

const hrTime = (millis: number): HrTime => [
  Math.floor(millis / 1000),
  Math.floor((millis % 1000) * 1000 + 0.5) * 1000,
];
const contextOf = ({ traceId, spanId }: SpanIds): SpanContext => ({
  traceId,
  spanId,
  traceFlags: TraceFlags.SAMPLED,
});

/** OpenTelemetry's SDK, set up to turn our finished spans into its own. There can be one in a process. */
export class Sdk {
  /** The exporters report a partial success only in the log. */
  onRejected: (spans: number, reason: string) => void = () => undefined;
  private readonly sdk: NodeSDK;
  private ids!: SpanIds;
  private ended: ReadableSpan[] = [];

  constructor({ metricReaders, log }: SdkOptions) {
    this.listenToLog(log);
    const done = (): Promise<void> => Promise.resolve();
    this.sdk = new NodeSDK({
      resource: resources
        .defaultResource()
        .merge(resources.resourceFromAttributes({ 'service.name': SCOPE })),
      // The default detectors add the command line, which may hold a password.
      resourceDetectors: [resources.envDetector],
      // A hang matters whether or not the request that met it was sampled.
      sampler: new AlwaysOnSampler(),
      idGenerator: { generateTraceId: () => this.ids.traceId, generateSpanId: () => this.ids.spanId },
      spanProcessors: [
        {
          onStart: () => undefined,
          onEnd: (span) => this.ended.push(span),
          forceFlush: done,
          shutdown: done,
        },
      ],
      logRecordProcessors: [],
      metricReaders: metricReaders?.() ?? [],
    });
    this.sdk.start();
  }

  convert(spans: TraceSpan[]): ReadableSpan[] {
    const tracer = trace.getTracer(SCOPE);
    this.ended = [];
    for (const span of spans) {
      const { traceId, parent, kind } = span;
      this.ids = span;
      const converted = tracer.startSpan(
        span.name,
        {
          kind: kind === 'statement' ? SpanKind.SERVER : SpanKind.INTERNAL,
          startTime: hrTime(span.start.time),
          attributes: attributesOf(span),
          links: span.links.map((link) => ({
            context: contextOf(link),
            attributes: {
              'waitgraph.link.role': link.role,
              'waitgraph.link.evidence': link.evidence,
              'waitgraph.link.to': link.track.label,
            },
          })),
        },
        parent
          ? trace.setSpanContext(ROOT_CONTEXT, { ...contextOf({ traceId, ...parent }), ...parent })
          : ROOT_CONTEXT,
      );
      for (const { name, attributes, time } of span.events)
        converted.addEvent(name, attributes, hrTime(time));
      if (span.error) converted.setStatus({ code: SpanStatusCode.ERROR, message: span.error });
      converted.end(hrTime(span.end.time));
    }
    return this.ended;
  }

  shutdown(): Promise<void> {
    return this.sdk.shutdown();
  }

  private listenToLog(log: SdkOptions['log']): void {
    const level = core.diagLogLevelFromString(core.getStringFromEnv('OTEL_LOG_LEVEL')) ?? DiagLogLevel.NONE;
    // Given this, the SDK would log to standard output, in the middle of our results.
    delete process.env.OTEL_LOG_LEVEL;
    const at =
      (severity: DiagLogLevel) =>
      (message: string, ...more: unknown[]): void => {
        if (message.startsWith('Received Partial Success')) {
          const { rejectedSpans, errorMessage } = JSON.parse(String(more[0])) as PartialSuccess;
          if (Number(rejectedSpans) > 0) this.onRejected(Number(rejectedSpans), errorMessage ?? '');
        }
        if (severity <= level) log(format(message, ...more));
      };
    const { ERROR, WARN, INFO, DEBUG, VERBOSE } = DiagLogLevel;
    const logger = {
      error: at(ERROR),
      warn: at(WARN),
      info: at(INFO),
      debug: at(DEBUG),
      verbose: at(VERBOSE),
    };
    diag.setLogger(logger, Math.max(level, WARN));
  }
}
