import type { Look } from '../../agent/observation/types.js';
import type { Verdict } from '../verdict/plain.js';
import { isSerious } from '../verdict/verdict.js';
import { abridged, mayBeAbridged } from './abridge.js';
import { Backlog } from './backlog.js';
import { Encoder, type Encoded } from './encoder.js';
import type { Writer } from './writer.js';

interface RecorderOptions {
  keepLiterals?: boolean;
  /** If set, only this long before and after something is stuck is written. */
  aroundMillis?: number;
}

/** The backlog forgets a block at a time, so it keeps up to this share more than was asked for. */
const BLOCK_SHARE = 1 / 4;

/** Decides which looks are written. */
export class Recorder {
  private readonly encoder: Encoder;
  private readonly backlog: Backlog;
  private readonly aroundMillis: number | undefined;
  private writeUntil: number;
  private lastTime = 0;
  private last: Look | undefined;
  private pending: { before: Look | undefined; look: Look; events: [object[], number][] } | undefined;

  constructor(
    private readonly writer: Writer,
    { keepLiterals = false, aroundMillis }: RecorderOptions,
  ) {
    this.aroundMillis = aroundMillis;
    this.encoder = new Encoder(keepLiterals, (aroundMillis ?? Infinity) * BLOCK_SHARE);
    this.backlog = new Backlog(aroundMillis);
    this.writeUntil = aroundMillis === undefined ? Infinity : -Infinity;
  }

  /** A busy look with no finding is kept back until the next, and is abridged if that has no finding either. */
  add(look: Look, { findings }: Pick<Verdict, 'findings'>): void {
    const isQuiet = findings.length === 0;
    this.release(isQuiet ? look : undefined);
    if (isQuiet && mayBeAbridged(look)) this.pending = { before: this.last, look, events: [] };
    else this.encode(look, findings);
    this.last = look;
  }

  addEvents(events: object[], time: number): void {
    if (events.length === 0) return;
    if (this.pending) this.pending.events.push([events, time]);
    else this.put(this.encoder.events(events, time));
  }

  close(): void {
    this.release(undefined);
    this.writer.close();
  }

  private release(next: Look | undefined): void {
    if (!this.pending) return;
    const { before, look, events } = this.pending;
    this.pending = undefined;
    this.encode(next ? abridged(before, look, next) : look, []);
    for (const [batch, time] of events) this.addEvents(batch, time);
  }

  private encode(look: Look, findings: Verdict['findings']): void {
    const time = look.takenAt;
    if (this.aroundMillis !== undefined && findings.some(isSerious)) {
      this.writeUntil = time + this.aroundMillis;
      if (this.backlog.hasForgotten) this.writer.writeGap(time);
      for (const frame of this.backlog.take()) this.writer.write(frame);
    }
    const wasWriting = this.isWriting;
    this.lastTime = time;
    // What is held back must not lean on a file that may be rotated away meanwhile.
    if (this.isWriting ? this.writer.isDue(time) : wasWriting) this.encoder.endBlock();
    this.put(this.encoder.look(look, findings.length > 0));
    if (!this.isWriting) this.writer.expire(time);
  }

  private get isWriting(): boolean {
    return this.lastTime <= this.writeUntil;
  }

  private put(frame: Encoded): void {
    if (this.isWriting) this.writer.write(frame);
    else this.backlog.add(frame);
  }
}
