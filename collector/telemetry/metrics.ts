import { metrics, ValueType } from '@opentelemetry/api';
import { remember } from '../../agent/collections.js';
import { namedServerOf } from '../graph/node.js';
import { namedServers, type Verdict } from '../verdict/verdict.js';
import { Incidents } from '../watch/incidents.js';
import { serverAttributes } from './attributes.js';
import { SCOPE } from './sdk.js';
import type { Attributes } from './spans.js';

/** A backend may sit on its counters for 10 s, and older servers are asked for them only that often. */
const COUNTER_LAG_MILLIS = 25_000;

interface ServerFigures {
  attributes: Attributes;
  /** A kind stays, at zero, once it has been seen. */
  waiters: Map<string, number>;
  longestMillis: number;
  deadlocks: number;
  /** When each deadlock was last seen that the engine's counter may yet count too. */
  counted: Map<string, number>;
}

/** The figures of the latest verdict, for the SDK to collect when it likes. */
export class Metrics {
  private readonly servers = new Map<string, ServerFigures>();
  private readonly incidents = new Incidents();
  private blindSpots = 0;

  constructor(droppedSpans: () => number) {
    const meter = metrics.getMeter(SCOPE);
    const whole = (unit: string, description: string): object => ({
      unit,
      description,
      valueType: ValueType.INT,
    });
    const waiters = meter.createObservableGauge(
      'waitgraph.waiters',
      whole('{process}', 'Processes that wait'),
    );
    const longest = meter.createObservableGauge('waitgraph.wait.longest', {
      unit: 's',
      description: 'The longest current wait',
    });
    const deadlocks = meter.createObservableCounter(
      'waitgraph.deadlocks',
      whole('{deadlock}', 'Deadlocks found, or ended by the engine between looks'),
    );
    const blindSpots = meter.createObservableGauge(
      'waitgraph.blind_spots',
      whole('{spot}', 'Blind spots that could hide a wait'),
    );
    const dropped = meter.createObservableCounter(
      'waitgraph.spans.dropped',
      whole('{span}', 'Spans that were not delivered'),
    );
    meter.addBatchObservableCallback(
      (result) => {
        for (const { attributes, ...figures } of this.servers.values()) {
          for (const [kind, count] of figures.waiters)
            result.observe(waiters, count, { ...attributes, 'waitgraph.wait.kind': kind });
          result.observe(longest, figures.longestMillis / 1000, attributes);
          result.observe(deadlocks, figures.deadlocks, attributes);
        }
        result.observe(blindSpots, this.blindSpots);
        result.observe(dropped, droppedSpans());
      },
      [waiters, longest, deadlocks, blindSpots, dropped],
    );
  }

  add(verdict: Verdict): void {
    for (const instance of namedServers(verdict)) {
      remember(this.servers, instance.server, () => ({
        attributes: serverAttributes(instance),
        waiters: new Map([['lock', 0]]),
        longestMillis: 0,
        deadlocks: 0,
        counted: new Map(),
      }));
    }
    for (const figures of this.servers.values()) {
      for (const kind of figures.waiters.keys()) figures.waiters.set(kind, 0);
      figures.longestMillis = 0;
    }
    for (const { wait, backend, instance } of verdict.nodes) {
      const figures = this.servers.get(namedServerOf(instance));
      if (!figures || !backend || !wait || wait.atRest) continue;
      figures.waiters.set(wait.kind, (figures.waiters.get(wait.kind) ?? 0) + 1);
      figures.longestMillis = Math.max(figures.longestMillis, wait.waitedMillis ?? 0);
    }
    this.blindSpots = verdict.blindSpots.filter(({ minor }) => !minor).length;
    this.countDeadlocks(verdict);
  }

  private countDeadlocks(verdict: Verdict): void {
    for (const { incident, isNewSeverity } of this.incidents.next(verdict)) {
      const { kind, roots } = incident.finding;
      if (!isNewSeverity || kind !== 'deadlock') continue;
      const figures = this.servers.get(namedServerOf(roots[0]!.instance));
      if (!figures) continue;
      figures.deadlocks++;
      figures.counted.set(incident.id, verdict.takenAt);
    }
    const open = new Set(this.incidents.open.map(({ id }) => id));
    for (const { counted } of this.servers.values())
      for (const [id, seenAt] of counted) {
        if (open.has(id)) counted.set(id, verdict.takenAt);
        else if (verdict.takenAt - seenAt > COUNTER_LAG_MILLIS) counted.delete(id);
      }
    for (const { server, count } of verdict.endedDeadlocks) {
      const figures = this.servers.get(server);
      if (!figures) continue;
      const seen = [...figures.counted.keys()].slice(0, count);
      for (const id of seen) figures.counted.delete(id);
      figures.deadlocks += count - seen.length;
    }
  }
}
