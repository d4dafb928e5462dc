/** The bytes of a recording. docs/recording.md describes them, and released files must always open. */
import { readSync } from 'node:fs';
import { crc32, deflateRawSync, inflateRawSync } from 'node:zlib';

export const FORMAT = 1;
export const SIGNATURE = 'waitgraph recording ';
export const FIRST_LINE = Buffer.from(`${SIGNATURE}${FORMAT}\n`);

export const KIND = { header: 0x48, whole: 0x4c, change: 0x43, events: 0x45, gap: 0x47 };

export interface FileFrame {
  kind: number;
  /** On a look: the recorder saw a finding in it. */
  marked: boolean;
  time: number;
  body: Buffer;
}

export const HEAD_BYTES = 16;
const LATEST_TIME = Date.UTC(2500);
const WINDOW_BYTES = 32 * 1024;
const READ_BYTES = 256 * 1024;
/** Of JSON. A look at 10,000 busy sessions is about 20 MB. */
export const MAX_BLOCK_BYTES = 256 * 2 ** 20;

export function frameBytes({ kind, marked, time, body }: FileFrame): Buffer {
  // Not from Node's pool: a frame that is kept would keep its whole slab.
  const bytes = Buffer.alloc(HEAD_BYTES + body.length);
  bytes.writeUInt32LE(body.length, 4);
  bytes.writeUInt8(kind, 8);
  bytes.writeUInt8(Number(marked), 9);
  bytes.writeUIntLE(Math.floor(time), 10, 6);
  body.copy(bytes, HEAD_BYTES);
  bytes.writeUInt32LE(crc32(bytes.subarray(4)), 0);
  return bytes;
}

/** A frame with its offset, and the one after it. */
type PlacedFrame = FileFrame & { at: number; next: number };

/** The whole frames between two offsets. Stops at one that is cut or damaged. */
export function* readFrames(fd: number, start: number, end: number): Generator<PlacedFrame> {
  let buffer = Buffer.alloc(0);
  let bufferAt = start;
  const load = (at: number, length: number): boolean => {
    if (at + length > end || length > MAX_BLOCK_BYTES) return false;
    if (at + length <= bufferAt + buffer.length) return true;
    const fresh = Buffer.allocUnsafe(Math.min(end - at, Math.max(length, READ_BYTES)));
    buffer = fresh.subarray(0, readSync(fd, fresh, 0, fresh.length, at));
    bufferAt = at;
    return buffer.length >= length;
  };
  for (let at = start; load(at, HEAD_BYTES);) {
    const length = HEAD_BYTES + buffer.readUInt32LE(at - bufferAt + 4);
    if (!load(at, length)) return;
    const head = at - bufferAt;
    if (buffer.readUInt32LE(head) !== crc32(buffer.subarray(head + 4, head + length))) return;
    yield {
      kind: buffer.readUInt8(head + 8),
      marked: (buffer.readUInt8(head + 9) & 1) === 1,
      time: buffer.readUIntLE(head + 10, 6),
      body: buffer.subarray(head + HEAD_BYTES, head + length),
      at,
      next: (at += length),
    };
  }
}

/** The whole frames of a file. After damage it goes on at the next block. */
export function* readPastDamage(fd: number, start: number, end: number): Generator<PlacedFrame> {
  // Real damage hardly ever looks like the head of a frame. A file made of such heads must not take for ever.
  let bytesToTry = 4 * (end - start);
  let at = start;
  const readOn = function* (): ReturnType<typeof readPastDamage> {
    for (const frame of readFrames(fd, at, end)) {
      yield frame;
      at = frame.next;
    }
  };
  yield* readOn();
  const window = Buffer.allocUnsafe(at < end ? READ_BYTES + HEAD_BYTES : 0);
  for (let from = at; from < end; from = Math.max(at, from + READ_BYTES)) {
    const length = readSync(fd, window, 0, Math.min(window.length, end - from), from);
    for (let offset = 0; offset < READ_BYTES && offset + HEAD_BYTES <= length; offset++) {
      if (window[offset + 8] !== KIND.whole || window.readUInt8(offset + 9) > 1 || from + offset < at)
        continue;
      const frameEnd = from + offset + HEAD_BYTES + window.readUInt32LE(offset + 4);
      if (frameEnd > end || window.readUIntLE(offset + 10, 6) > LATEST_TIME) continue;
      if ((bytesToTry -= frameEnd - from - offset) < 0) return;
      if (readFrames(fd, from + offset, frameEnd).next().done) continue;
      at = from + offset;
      yield* readOn();
    }
  }
}

/** Compresses the entries of one block, each with the text of those before it as its dictionary. */
export class BlockCodec {
  /** The length of its JSON so far. */
  bytes = 0;
  private dictionary: Buffer | undefined;
  private recent: Buffer | undefined;
  private end = 0;

  pack(value: unknown): Buffer {
    const text = Buffer.from(JSON.stringify(value));
    if (this.bytes + text.length >= MAX_BLOCK_BYTES) throw new Error('a look is too large to record');
    // Up to level 7 the search ends at a match of 128 bytes, which is less than one session. A large look is not worth the time.
    const level = text.length <= WINDOW_BYTES ? 8 : undefined;
    const body = deflateRawSync(text, { dictionary: this.dictionary, level });
    this.remember(text);
    return body;
  }

  unpack(body: Buffer): unknown {
    const maxOutputLength = Math.max(1, MAX_BLOCK_BYTES - this.bytes);
    const text = inflateRawSync(body, { dictionary: this.dictionary, maxOutputLength });
    this.remember(text);
    return JSON.parse(text.toString());
  }

  /** Appends to a buffer of twice the window, so that the window is copied once in a while and not for each look. */
  private remember(text: Buffer): void {
    this.bytes += text.length;
    const tail = text.subarray(-WINDOW_BYTES);
    this.recent ??= Buffer.allocUnsafe(2 * WINDOW_BYTES);
    if (this.end + tail.length > this.recent.length) {
      this.recent.copyWithin(0, this.end - WINDOW_BYTES, this.end);
      this.end = WINDOW_BYTES;
    }
    this.end += tail.copy(this.recent, this.end);
    this.dictionary = this.recent.subarray(Math.max(0, this.end - WINDOW_BYTES), this.end);
  }
}
