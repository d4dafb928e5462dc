import { randomUUID } from 'node:crypto';
import {
  closeSync,
  fstatSync,
  fsyncSync,
  lstatSync,
  openSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { codeOf, InputError } from '../../agent/errors.js';
import type { Encoded } from './encoder.js';
import { FIRST_LINE, frameBytes, KIND, readPastDamage } from './format.js';
import { lockRecording } from './lock.js';
import { earlierParts, openPart, partNumbers, partPath, reasonOf, type Part } from './parts.js';

interface WriterOptions {
  /** What to do with a file that is there already. */
  existing?: 'append' | 'overwrite';
  /** For all parts together. */
  maxBytes?: number;
  maxAgeMillis?: number;
}

interface Extent {
  path: string;
  size: number;
  /** Of its entries; undefined while it has none. */
  firstTime?: number;
  lastTime?: number;
}

/** History is dropped a part at a time. */
const PARTS = 8;
export const OWNER_ONLY = 0o600;

/** Writes frames to a file straight away, and rotates it. It deletes only parts of its own recording. */
export class Writer {
  private id: string = randomUUID();
  private fd = -1;
  private current: Extent;
  private readonly rotated: Extent[] = [];
  private readonly maxBytes: number;
  private readonly maxAgeMillis: number;
  private isNew = true;

  constructor(
    readonly path: string,
    { existing, maxBytes = Infinity, maxAgeMillis = Infinity }: WriterOptions = {},
  ) {
    this.maxBytes = maxBytes;
    this.maxAgeMillis = maxAgeMillis;
    this.current = { path, size: 0 };
    this.guarded(() => {
      const stat = existing && lstatSync(path, { throwIfNoEntry: false });
      if (stat && !stat.isFile()) throw new InputError(`${path} is not a regular file`);
      if (!stat) return this.create();
      const old = openSync(path, existing === 'append' ? 'a' : 'r');
      try {
        lockRecording(old, path);
        if (existing === 'append' && fstatSync(old).size > 0) return this.resume(old);
        removeRecording(path);
        this.create();
      } finally {
        if (this.fd !== old) closeSync(old);
      }
    });
  }

  /** Whether the next block would go into a new file. */
  isDue(time: number): boolean {
    const { size, firstTime } = this.current;
    return (
      firstTime !== undefined &&
      (size >= this.maxBytes / PARTS || time - firstTime >= this.maxAgeMillis / PARTS)
    );
  }

  write({ bytes, time, startsBlock }: Encoded): void {
    this.guarded(() => {
      if (startsBlock && this.isDue(time)) this.rotate();
      this.dropOld(time, bytes.length);
      this.append(bytes);
      this.current.firstTime ??= time;
      this.current.lastTime = time;
      this.isNew = false;
    });
  }

  /** Says that the next look does not follow the last one. */
  writeGap(time: number): void {
    this.guarded(() =>
      this.append(frameBytes({ kind: KIND.gap, marked: false, time, body: Buffer.alloc(0) })),
    );
  }

  /** Applies the age limit while nothing is being written. */
  expire(time: number): void {
    this.guarded(() => {
      if (time - (this.current.lastTime ?? time) > this.maxAgeMillis) this.rotate();
      this.dropOld(time, 0);
    });
  }

  close(): void {
    this.guarded(() => this.closeFile());
  }

  /** Closes it, and removes a file that it created and never wrote an entry to. */
  abandon(): void {
    if (this.fd >= 0) closeSync(this.fd);
    this.fd = -1;
    if (this.isNew) rmSync(this.path, { force: true });
  }

  private create(): void {
    this.use(this.begin(this.path));
  }

  /** A new, locked file with its header, or none at all. */
  private begin(path: string): number {
    const fd = openSync(path, 'ax', OWNER_ONLY);
    const body = Buffer.from(JSON.stringify({ id: this.id }));
    const header = frameBytes({ kind: KIND.header, marked: false, time: Date.now(), body });
    try {
      lockRecording(fd, path);
      writeFileSync(fd, Buffer.concat([FIRST_LINE, header]));
      return fd;
    } catch (error) {
      closeSync(fd);
      // If another recorder locked it first, it is theirs.
      if (!(error instanceof InputError)) rmSync(path, { force: true });
      throw error;
    }
  }

  private use(fd: number): void {
    this.fd = fd;
    this.current = { path: this.path, size: fstatSync(fd).size };
  }

  private resume(fd: number): void {
    const part = openPart(this.path);
    const earlier = earlierParts(part);
    this.id = ([part, ...earlier].find(({ isDamaged }) => !isDamaged) ?? part).id;
    this.isNew = false;
    this.rotated.push(...earlier.map(measure));
    const extent = measure(part);
    this.current = extent;
    // A damaged file is left as it is, for whoever wants to rescue more of it.
    if (extent.isWhole) this.fd = fd;
    else this.rotate();
    this.writeGap(Date.now());
  }

  private append(bytes: Buffer): void {
    const { size, nlink } = fstatSync(this.fd);
    if (nlink === 0) throw new Error('it has been deleted');
    if (size !== this.current.size) throw new Error('another program has changed it');
    writeFileSync(this.fd, bytes);
    this.current.size += bytes.length;
  }

  /** The next file is begun first: only a file with the recording's id leads to its parts, and the disk may be full. */
  private rotate(): void {
    const draft = `${this.path}.${randomUUID().slice(0, 8)}.tmp`;
    const fd = this.begin(draft);
    const path = partPath(this.path, (partNumbers(this.path).at(-1) ?? 0) + 1);
    let isSetAside = false;
    try {
      renameSync(this.path, path);
      isSetAside = true;
      renameSync(draft, this.path);
    } catch (error) {
      closeSync(fd);
      rmSync(draft, { force: true });
      if (isSetAside) renameSync(path, this.path);
      throw error;
    }
    this.closeFile();
    this.rotated.push({ ...this.current, path });
    this.use(fd);
  }

  private dropOld(time: number, coming: number): void {
    let total = this.rotated.reduce((sum, { size }) => sum + size, this.current.size + coming);
    for (let oldest = this.rotated[0]; oldest; oldest = this.rotated[0]) {
      if (total <= this.maxBytes && time - (oldest.lastTime ?? time) <= this.maxAgeMillis) return;
      rmSync(oldest.path, { force: true });
      total -= oldest.size;
      this.rotated.shift();
    }
  }

  private closeFile(): void {
    const { fd } = this;
    if (fd < 0) return;
    this.fd = -1;
    try {
      fsyncSync(fd);
    } finally {
      closeSync(fd);
    }
  }

  private guarded(work: () => void): void {
    try {
      work();
    } catch (error) {
      if (error instanceof InputError) throw error;
      if (codeOf(error) === 'EEXIST')
        throw new InputError(`${this.path} exists already; give another name, --append or --overwrite`);
      throw new Error(`cannot write ${this.path}: ${reasonOf(error)}`, { cause: error });
    }
  }
}

/** Closes the part. */
function measure({ path, fd, size, start, isDamaged }: Part): Extent & { isWhole: boolean } {
  const extent: Extent = { path, size };
  let read = start;
  for (const { time, at, next } of readPastDamage(fd, start, size)) {
    extent.firstTime ??= time;
    extent.lastTime = time;
    read += next - at;
  }
  closeSync(fd);
  return { ...extent, isWhole: read === size && !isDamaged };
}

function removeRecording(path: string): void {
  let parts: Part[] = [];
  try {
    const last = openPart(path);
    parts = earlierParts(last);
    for (const { fd } of [last, ...parts]) closeSync(fd);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
  }
  for (const doomed of [...parts.map((part) => part.path), path]) rmSync(doomed);
}

/** Writes a whole recording to a new file. */
export function saveFrames(path: string, frames: Encoded[], options?: WriterOptions): void {
  const writer = new Writer(path, options);
  try {
    for (const frame of frames) writer.write(frame);
    writer.close();
  } finally {
    writer.abandon();
  }
}
