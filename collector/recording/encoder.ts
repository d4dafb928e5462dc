import type { Look } from '../../agent/observation/types.js';
import { LookRedactor } from '../text/redact.js';
import { difference } from './delta.js';
import { BlockCodec, frameBytes, KIND } from './format.js';
import { packLocks, type PackedLook } from './packed-locks.js';

export interface Encoded {
  bytes: Buffer;
  time: number;
  /** It can be read without anything before it. */
  startsBlock: boolean;
}

/** Reading can start only at a block, so these bound the cost of a seek. */
const BLOCK_LOOKS = 600;
const BLOCK_BYTES = 32 * 2 ** 20;

/** Turns looks and events into frames. Nothing gets in without being redacted. */
export class Encoder {
  private readonly redactor: LookRedactor;
  private block: { codec: BlockCodec; last: PackedLook; looks: number; startedAt: number } | undefined;

  constructor(
    keepLiterals: boolean,
    private readonly blockMillis = Infinity,
  ) {
    this.redactor = new LookRedactor(keepLiterals);
  }

  endBlock(): void {
    this.block = undefined;
  }

  look(seen: Look, marked: boolean): Encoded {
    const time = seen.takenAt;
    const { block: old } = this;
    const continues =
      old &&
      old.looks < BLOCK_LOOKS &&
      old.codec.bytes < BLOCK_BYTES &&
      time - old.startedAt < this.blockMillis;
    const look = packLocks(this.redactor.redact(seen), continues ? old.last : undefined);
    const block = continues ? old : { codec: new BlockCodec(), last: look, looks: 0, startedAt: time };
    const body = block.codec.pack(continues ? (difference(block.last, look) ?? {}) : look);
    this.block = { ...block, last: look, looks: block.looks + 1 };
    const kind = continues ? KIND.change : KIND.whole;
    return { bytes: frameBytes({ kind, marked, time, body }), time, startsBlock: !continues };
  }

  /** Events stand alone, so that a flood of them slows no seek. */
  events(events: object[], time: number): Encoded {
    const body = new BlockCodec().pack(events);
    return { bytes: frameBytes({ kind: KIND.events, marked: false, time, body }), time, startsBlock: false };
  }
}
