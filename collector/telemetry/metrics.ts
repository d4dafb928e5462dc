import { ValueType, type Meter, type MetricOptions, type ObservableGauge } from '@opentelemetry/api';
import { distinct } from '../../agent/collections.js';
import type { Instance } from '../../agent/observation/types.js';
import { addTo } from '../activity/use-table.js';
import { isHeldUp } from '../graph/describe.js';
import { namedServerOf, ownerOf } from '../graph/node.js';
import { NOTICE_KINDS } from '../notices/notices.js';
import type { Raised } from '../tracker/alerts.js';
import type { Update } from '../tracker/tracker.js';
import { linked } from '../verdict/plain.js';
import { namedServers, shownNodes, type Status } from '../verdict/verdict.js';
import { serverAttributes } from './attributes.js';
import type { Attributes } from './spans.js';

/** A backend may sit on its counters for 10 s, and older servers are asked for them only that often. */
const COUNTER_LAG_MILLIS = 25_000;
const SERIOUS: Status[] = ['deadlock', 'orphaned', 'stuck', 'contended', 'failing'];

interface ServerFigures {
  attributes: Attributes;
  /** How many looks in a row it has answered. It takes two to see a wait. */
  answers: number;
  /** A kind stays, at zero, once it has been seen. */
  waiters: Map<string, number>;
  blocked: Set<string>;
  /** The kind of each. */
  notices: string[];
  longestMillis: number;
  deadlocks: number;
  /** When each deadlock was last seen that the engine's counter may yet count too. */
  counted: Map<string, number>;
}

export const whole = (unit: string, description: string): MetricOptions => ({
  unit,
  description,
  valueType: ValueType.INT,
});

/** The figures of the latest verdict, for the SDK to collect when it likes. What is not known now is left out. */
export class Metrics {
  private servers = new Map<string, ServerFigures>();
  private raised: Raised[] = [];
  private blindSpots = 0;
  private addedAt = -Infinity;

  constructor(meter: Meter, staleAfterMillis = Infinity) {
    const gauge = (name: string, options: MetricOptions): ObservableGauge =>
      meter.createObservableGauge(`waitgraph.${name}`, options);
    const up = gauge('up', whole('', 'Whether the server answered the latest look'));
    const incidents = gauge('incidents', whole('{incident}', 'Open incidents that have become serious'));
    const blocked = gauge('blocked_sessions', whole('{session}', 'Sessions that wait in a finding'));
    const waiters = gauge('waiters', whole('{process}', 'Processes that wait'));
    const longest = gauge('wait.longest', { unit: 's', description: 'The longest current wait' });
    const notices = gauge('notices', whole('{notice}', 'Notices that are not expected'));
    const blindSpots = gauge('blind_spots', whole('{spot}', 'Blind spots that could hide a wait'));
    const deadlocks = meter.createObservableCounter(
      'waitgraph.deadlocks',
      whole('{deadlock}', 'Deadlocks found, or ended by the engine between looks'),
    );
    meter.addBatchObservableCallback(
      (result) => {
        const isFresh = performance.now() - this.addedAt < staleAfterMillis;
        for (const [server, { attributes, ...figures }] of this.servers) {
          const isUp = isFresh && figures.answers > 0;
          result.observe(up, Number(isUp), attributes);
          result.observe(deadlocks, figures.deadlocks, attributes);
          const isKnown = isFresh && figures.answers > 1;
          const raised = this.raised.filter((incident) => incident.server === server);
          for (const status of SERIOUS) {
            // An incident stays open while its server is out of sight, but nothing says that anyone is still stuck.
            const open = raised.filter((incident) => incident.status === status).length;
            if (isKnown || (isUp && open > 0))
              result.observe(incidents, open, { ...attributes, 'waitgraph.status': status });
          }
          if (!isKnown) continue;
          for (const [kind, count] of figures.waiters)
            result.observe(waiters, count, { ...attributes, 'waitgraph.wait.kind': kind });
          for (const kind of NOTICE_KINDS)
            result.observe(notices, figures.notices.filter((each) => each === kind).length, {
              ...attributes,
              'waitgraph.notice.kind': kind,
            });
          result.observe(blocked, figures.blocked.size, attributes);
          result.observe(longest, figures.longestMillis / 1000, attributes);
        }
        if (isFresh) result.observe(blindSpots, this.blindSpots);
      },
      [up, incidents, blocked, waiters, longest, deadlocks, notices, blindSpots],
    );
  }

  add(update: Update): void {
    const verdict = linked(update.verdict);
    this.addedAt = performance.now();
    // After a failover the server has another name, and the old one is dropped.
    this.servers = new Map(namedServers(verdict).map((named) => [named.server, this.carriedOver(named)]));
    const expected = new Set(
      verdict.findings.flatMap((finding) => (finding.expected ? finding.blocked : [])).map(({ id }) => id),
    );
    // A look that falls on a queue's turn must not make its waiters vanish from the graph.
    for (const { id, wait, instance } of shownNodes(verdict).filter(isHeldUp)) {
      const figures = this.servers.get(namedServerOf(instance));
      if (!figures || !wait) continue;
      addTo(figures.waiters, wait.kind, 1);
      if (!expected.has(id)) figures.longestMillis = Math.max(figures.longestMillis, wait.waitedMillis ?? 0);
    }
    for (const { roots, blocked, paused, queue, expected: isExpected } of verdict.findings)
      for (const node of (paused && !queue) || isExpected ? [] : [...roots, ...blocked])
        if (isHeldUp(node)) this.servers.get(namedServerOf(node.instance))?.blocked.add(ownerOf(node).id);
    for (const { kind, server, nodes } of verdict.notices.filter((notice) => !notice.expected))
      for (const named of server ? [server] : distinct(nodes.map(({ instance }) => namedServerOf(instance))))
        this.servers.get(named)?.notices.push(kind);
    this.blindSpots = verdict.blindSpots.filter(({ minor }) => !minor).length;
    this.raised = update.raised;
    this.countDeadlocks(update);
  }

  /** What a server's figures are before the waits of its latest look are counted. */
  private carriedOver(instance: Instance): ServerFigures {
    const before = this.servers.get(instance.server);
    return {
      attributes: serverAttributes(instance),
      answers: instance.failure ? 0 : (before?.answers ?? 0) + 1,
      waiters: new Map(Array.from(before?.waiters.keys() ?? ['lock'], (kind) => [kind, 0])),
      blocked: new Set(),
      notices: [],
      longestMillis: 0,
      deadlocks: before?.deadlocks ?? 0,
      counted: before?.counted ?? new Map<string, number>(),
    };
  }

  private countDeadlocks({ verdict, changes, incidents }: Update): void {
    for (const { incident, isNewSeverity } of changes) {
      const figures = this.servers.get(incident.server);
      if (!figures || !isNewSeverity || incident.finding.kind !== 'deadlock') continue;
      figures.deadlocks++;
      figures.counted.set(incident.id, verdict.takenAt);
    }
    const open = new Set(incidents.map(({ id }) => id));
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
