import type { Encoded } from './encoder.js';

const MAX_BYTES = 32 * 2 ** 20;
/** What a small buffer costs beyond its contents. */
const BYTES_PER_FRAME = 300;

const costOf = ({ bytes }: Encoded): number => bytes.length + BYTES_PER_FRAME;

/** The latest frames, in bounded memory. It forgets whole blocks, so that what is left can be read. */
export class Backlog {
  private blocks: [Encoded, ...Encoded[]][] = [];
  private bytes = 0;
  /** Whether anything was forgotten since the last `take`. */
  hasForgotten = false;

  constructor(private readonly keptMillis = Infinity) {}

  add(frame: Encoded): void {
    const last = this.blocks.at(-1);
    if (last && !frame.startsBlock) last.push(frame);
    else this.blocks.push([frame]);
    this.bytes += costOf(frame);
    while (
      this.blocks[1] &&
      (this.bytes > MAX_BYTES || frame.time - this.blocks[1][0].time >= this.keptMillis)
    ) {
      for (const old of this.blocks.splice(0, 1).flat()) this.bytes -= costOf(old);
      this.hasForgotten = true;
    }
  }

  frames(): Encoded[] {
    return this.blocks.flat();
  }

  take(): Encoded[] {
    const frames = this.frames();
    this.blocks = [];
    this.bytes = 0;
    this.hasForgotten = false;
    return frames;
  }
}
