import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { Meter } from '@opentelemetry/api';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { AggregationTemporality, InstrumentType, MeterProvider } from '@opentelemetry/sdk-metrics';
import { messageOf } from '../../agent/errors.js';

export interface ListenAddress {
  host: string;
  port: number;
}

/** A cumulative reader repeats a gauge's last value for ever. To a gauge, delta means only that what was not observed is left out. */
export const temporalityOf = (
  type: InstrumentType,
  usual = AggregationTemporality.CUMULATIVE,
): AggregationTemporality =>
  type === InstrumentType.OBSERVABLE_GAUGE ? AggregationTemporality.DELTA : usual;

export class PrometheusReader extends PrometheusExporter {
  override selectAggregationTemporality(type: InstrumentType): AggregationTemporality {
    return temporalityOf(type);
  }
}

/** Serves the metrics of `meter` at /metrics. */
export class PrometheusEndpoint {
  readonly meter: Meter;
  private readonly server: Server;

  constructor() {
    // The exporter's own server turns every request away when it listens on an IPv6 address.
    const exporter = new PrometheusReader({
      preventServerStart: true,
      withoutScopeInfo: true,
      withoutTargetInfo: true,
    });
    this.meter = new MeterProvider({ readers: [exporter] }).getMeter('waitgraph');
    this.server = createServer((request, response) => {
      if (request.url?.split('?')[0] === '/metrics') exporter.getMetricsRequestHandler(request, response);
      else response.writeHead(404).end('The metrics are at /metrics.\n');
    });
  }

  async listen(address: ListenAddress): Promise<void> {
    await once(this.server.listen(address), 'listening').catch((error: unknown) => {
      throw new Error(`cannot serve metrics: ${messageOf(error)}`);
    });
  }

  close(): void {
    this.server.close().closeAllConnections();
  }
}
