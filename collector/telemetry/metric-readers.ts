import { diag } from '@opentelemetry/api';
import { OTLPMetricExporter as GrpcExporter } from '@opentelemetry/exporter-metrics-otlp-grpc';
import { OTLPMetricExporter as JsonExporter } from '@opentelemetry/exporter-metrics-otlp-http';
import { OTLPMetricExporter as ProtobufExporter } from '@opentelemetry/exporter-metrics-otlp-proto';
import {
  ConsoleMetricExporter,
  PeriodicExportingMetricReader,
  type MetricReader,
  type PushMetricExporter,
} from '@opentelemetry/sdk-metrics';
import { core } from '@opentelemetry/sdk-node';
import { PrometheusReader, temporalityOf } from './prometheus.js';
import { checkedProtocol, positive } from './sender.js';

const EXPORTERS = { 'http/protobuf': ProtobufExporter, 'http/json': JsonExporter, grpc: GrpcExporter };

function periodicReader(exporter: PushMetricExporter): MetricReader {
  const exportIntervalMillis = positive('OTEL_METRIC_EXPORT_INTERVAL', 60_000);
  return new PeriodicExportingMetricReader({
    exportIntervalMillis,
    exportTimeoutMillis: Math.min(exportIntervalMillis, positive('OTEL_METRIC_EXPORT_TIMEOUT', 30_000)),
    exporter: {
      export: exporter.export.bind(exporter),
      forceFlush: exporter.forceFlush.bind(exporter),
      shutdown: exporter.shutdown.bind(exporter),
      selectAggregationTemporality: (type) =>
        temporalityOf(type, exporter.selectAggregationTemporality?.(type)),
    },
  });
}

/** The readers that the SDK would set up by itself, in which the temporality of gauges cannot be chosen. */
export function readersFromEnvironment(): MetricReader[] {
  const protocol = checkedProtocol('METRICS');
  const names = new Set(core.getStringListFromEnv('OTEL_METRICS_EXPORTER'));
  if (names.has('none')) return [];
  return [...(names.size > 0 ? names : ['otlp'])].flatMap((name) => {
    if (name === 'otlp') return periodicReader(new EXPORTERS[protocol]());
    if (name === 'console') return periodicReader(new ConsoleMetricExporter());
    if (name === 'prometheus') return new PrometheusReader();
    diag.warn(`OTEL_METRICS_EXPORTER has "${name}", which is not otlp, console, prometheus or none`);
    return [];
  });
}
