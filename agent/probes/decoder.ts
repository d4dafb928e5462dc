import { remember } from '../collections.js';
import type { FlowEvent, ProbeEvent } from './event.js';
import { HeldLocks } from './held-locks.js';
import type { Host } from './locate.js';
import type { Profile } from './profile.js';
import { parseRecord, type ProbeRecord } from './script.js';
import { UNKNOWN, type TraceScript } from './trace-script.js';

/** Ticks between searches for processes that died holding a lock. */
const TICKS_PER_SEARCH = 10;

type Origin = Pick<
  FlowEvent,
  'time' | 'pid' | 'server' | 'segment' | 'session' | 'slice' | 'thread' | 'stack'
>;

/** Turns bpftrace's output into events. */
export class Decoder {
  private readonly heldLocks: HeldLocks;
  /** Each processor has its own buffer, so records wait for one tick and are then sorted. */
  private records: (ProbeRecord | { micros: number; lost: number })[] = [];
  private counts = new Map<string, FlowEvent>();
  private readonly frames = new Map<string, string>();
  private last: ProbeRecord | undefined;
  private lastTick = 0;
  private ticks = 0;
  private uncounted = 0;
  /** Records that were received or reported lost, and all that the probes printed. */
  private accounted = 0;
  private printed = 0;
  private dead: { record: ProbeRecord; micros: number }[] = [];
  /** Probes count from boot. The tick that reached us soonest says best when that was. */
  private bootMillis = Infinity;

  constructor(
    private readonly profile: Profile,
    private readonly sources: TraceScript['sources'],
    private readonly hosts: Host[],
    private readonly isAlive: (record: ProbeRecord) => boolean,
    private readonly nameAt: (host: number, address: number) => string | undefined,
  ) {
    this.heldLocks = new HeldLocks(profile);
  }

  /** At each tick it returns the events that are ready. */
  read(line: string): ProbeEvent[] | undefined {
    const [word, ...rest] = line.split(' ');
    if (word === '=') this.receive(parseRecord(rest));
    else if (word === '@printed:') this.printed = Number(rest[0]);
    else if (word === 'tick') return this.tick(Number(rest[0]));
    else if (word === 'Lost') this.loseRecords(Number(rest[0]));
    else if (word === 'uncounted') this.loseCounts(Number(rest[0]));
    else if (line.startsWith('@counts')) this.count(line.slice(line.indexOf('[')).match(/-?\d+/g) ?? []);
    else if (/^\s+\S/.test(line) && this.last) this.addFrame(this.last, line.trim());
    return undefined;
  }

  /** When the latest tick that was read was printed, in epoch milliseconds. */
  get tickedAt(): number {
    return this.timeOf(this.lastTick);
  }

  /** All that is left, once bpftrace has ended. */
  finish(): ProbeEvent[] {
    this.lose(this.printed - this.accounted);
    const events = this.take(Infinity);
    this.findDead();
    return [...events, ...this.take(Infinity)];
  }

  private addFrame(record: ProbeRecord, text: string): void {
    const named = (): string => this.nameAt(record.host, Number(text)) ?? text;
    (record.stack ??= []).push(
      text.startsWith('0x') ? remember(this.frames, `${record.host} ${text}`, named) : text,
    );
  }

  private tick(micros: number): ProbeEvent[] {
    this.bootMillis = Math.min(this.bootMillis, Date.now() - micros / 1000);
    const events = this.take(this.lastTick);
    this.lastTick = micros;
    if (++this.ticks % TICKS_PER_SEARCH === 0) this.findDead();
    return events;
  }

  private findDead(): void {
    // Our own clock, as output that has piled up may still hold such a process's release.
    const micros = Math.round((Date.now() - this.bootMillis) * 1000);
    for (const record of this.heldLocks.busy()) if (!this.isAlive(record)) this.dead.push({ record, micros });
  }

  private take(until: number): ProbeEvent[] {
    const ready = this.records.filter(({ micros }) => micros <= until).sort((a, b) => a.micros - b.micros);
    this.records = this.records.filter(({ micros }) => micros > until);
    const events = ready.flatMap((record): ProbeEvent[] => {
      if (!('lost' in record)) return this.eventsOf(record);
      this.heldLocks.forget();
      return [{ event: 'lost', time: this.timeOf(record.micros), count: record.lost }];
    });
    const exits = this.dead
      .filter(({ micros }) => micros <= until)
      .flatMap(({ record, micros }) =>
        this.heldLocks
          .exit(record.thread, micros)
          .map((change) => ({ ...this.originOf({ ...record, micros, stack: undefined }), ...change })),
      );
    this.dead = this.dead.filter(({ micros }) => micros > until);
    const counts = [...this.counts.values()];
    this.counts = new Map();
    return [...events, ...exits, ...counts].sort((a, b) => a.time - b.time);
  }

  private lose(lost: number): void {
    if (lost <= 0) return;
    const previous = this.records.at(-1);
    if (previous && 'lost' in previous) previous.lost += lost;
    else this.records.push({ micros: Math.max(this.last?.micros ?? 0, this.lastTick), lost });
  }

  private receive(record: ProbeRecord): void {
    this.records.push((this.last = record));
    this.accounted++;
  }

  private loseRecords(lost: number): void {
    this.lose(lost);
    this.accounted += lost;
  }

  private loseCounts(total: number): void {
    this.lose(total - this.uncounted);
    this.uncounted = total;
  }

  private eventsOf(record: ProbeRecord): ProbeEvent[] {
    const { point, returned } = this.sources[record.code]!;
    if (point.event === 'eos' || point.event === 'stop') return [this.flowOf(record)];
    return this.heldLocks
      .apply(point, returned, record)
      .map((change) => Object.assign(this.originOf(record), change));
  }

  private count(numbers: string[]): void {
    const amount = Number(numbers.pop());
    const [code, isTime, ...key] = numbers;
    const { point } = this.sources[Number(code)] ?? {};
    if (!point || !('counts' in point)) return;
    const record = parseRecord([code!, String(this.lastTick), ...key]);
    const event = remember(this.counts, [code, ...key].join(), () => this.flowOf(record));
    const field = isTime === '1' ? 'waitedUs' : point.counts;
    event[field] = (event[field] ?? 0) + amount;
  }

  private flowOf(record: ProbeRecord): FlowEvent {
    const [motion, route = 0, pid = 0, segment, slice] = record.fields.map((field) =>
      Number(field) === UNKNOWN ? undefined : Number(field),
    );
    const { point } = this.sources[record.code]!;
    const isQueue = this.profile.keys === 'locktag' && !('motion' in point);
    return {
      event: point.event as FlowEvent['event'],
      ...this.originOf(record),
      object: motion === undefined ? (isQueue ? 'tuple queue' : 'motion') : `motion ${motion}`,
      motion,
      // A negative route stands for all peers, or any.
      peer: route >= 0 && pid > 0 ? { pid, segment, slice } : { slice },
    };
  }

  private originOf({ host, micros, pid, thread, session, slice, stack }: ProbeRecord): Origin {
    const { server, segment } = this.hosts[host]!;
    return {
      time: this.timeOf(micros),
      pid,
      server,
      segment: segment ?? undefined,
      session: session > 0 ? session : undefined,
      slice: slice >= 0 ? slice : undefined,
      thread: server === null ? thread : undefined,
      stack,
    };
  }

  private timeOf(micros: number): number {
    return Math.round(this.bootMillis * 1000 + micros) / 1000;
  }
}
