import { closeSync, constants, fstatSync, openSync, readdirSync, readSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { getSystemErrorMap } from 'node:util';
import { InputError, messageOf } from '../../agent/errors.js';
import { FIRST_LINE, FORMAT, HEAD_BYTES, KIND, readFrames, readPastDamage, SIGNATURE } from './format.js';

/** One open file of a recording. */
export interface Part {
  path: string;
  fd: number;
  size: number;
  /** Shared by the rotated parts of one recording. */
  id: string;
  /** Where its entries start. */
  start: number;
  /** In its first line or its header, so that `id` may be wrong in one place. */
  isDamaged: boolean;
}

const NUMBER_DIGITS = 6;
const MAX_HEADER_BYTES = 64 * 1024;
/** Where the writer puts the id, which is a UUID. */
const ID_AT = FIRST_LINE.length + HEAD_BYTES + '{"id":"'.length;
const ID_LENGTH = 36;

/** "no space left on device", without the code and the name of the system call. */
export const reasonOf = (error: unknown): string =>
  getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0)?.[1] ?? messageOf(error);

export const partPath = (path: string, number: number): string =>
  `${path}.${String(number).padStart(NUMBER_DIGITS, '0')}`;

export function openPart(path: string): Part {
  let fd: number;
  try {
    // Opening a FIFO would otherwise wait for a writer.
    fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  } catch (error) {
    throw new InputError(`cannot read ${path}: ${reasonOf(error)}`);
  }
  try {
    const stat = fstatSync(fd);
    if (!stat.isFile()) throw new InputError(`${path} is not a regular file, which a recording must be`);
    const { size } = stat;
    const buffer = Buffer.alloc(ID_AT + ID_LENGTH);
    const text = buffer.toString('latin1', 0, readSync(fd, buffer, 0, buffer.length, 0));
    const [frame] = readFrames(fd, FIRST_LINE.length, Math.min(size, MAX_HEADER_BYTES));
    const id = frame?.kind === KIND.header ? idIn(frame.body) : undefined;
    const hasFirstLine = text.startsWith(FIRST_LINE.toString());
    if (!hasFirstLine && (id === undefined || formatIn(text) > FORMAT))
      throw new InputError(`${path} ${whyUnreadable(text)}`);
    if (frame && id !== undefined) return { path, fd, size, id, start: frame.next, isDamaged: !hasFirstLine };
    const [first] = readPastDamage(fd, FIRST_LINE.length, size);
    if (first?.kind !== KIND.whole)
      throw new InputError(`${path} is cut short or damaged before its first look`);
    return { path, fd, size, id: text.slice(ID_AT), start: first.at, isDamaged: true };
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

function idIn(body: Buffer): string | undefined {
  try {
    const { id } = JSON.parse(body.toString()) as { id?: unknown };
    return typeof id === 'string' ? id : undefined;
  } catch {
    return undefined;
  }
}

const formatIn = (text: string): number => Number(new RegExp(`^${SIGNATURE}(\\d+)\\r?\\n`).exec(text)?.[1]);

function whyUnreadable(text: string): string {
  const format = formatIn(text);
  let why = 'is not a waitgraph recording';
  if (text === '') why = 'is empty';
  else if (format > FORMAT)
    why = `is from a newer waitgraph: it has format ${format}, and this version reads format ${FORMAT}`;
  else if (FIRST_LINE.toString().startsWith(text)) why = 'is cut short before its first look';
  else if (text.startsWith('\x1f\x8b') || text.startsWith('PK'))
    why += '; if it is an archive of one, unpack it';
  else if (text.replaceAll('\0', '').includes(SIGNATURE))
    why = 'is damaged; a recording is binary, and must not be saved or copied as text';
  return why;
}

/** The numbers that are taken by files named like rotated parts of `path`, in order. */
export function partNumbers(path: string): number[] {
  const prefix = `${basename(path)}.`;
  let names: string[];
  try {
    names = readdirSync(dirname(path));
  } catch {
    // A file may be readable in a directory that is not.
    return [];
  }
  return names
    .filter((name) => name.startsWith(prefix) && /^\d{6,12}$/.test(name.slice(prefix.length)))
    .map((name) => Number(name.slice(prefix.length)))
    .sort((a, b) => a - b);
}

function isSameRecording(a: Part, b: Part): boolean {
  if (!a.isDamaged && !b.isDamaged) return a.id === b.id;
  return a.id.length === b.id.length && [...a.id].filter((letter, at) => letter !== b.id[at]).length <= 1;
}

/** The rotated parts of a recording, oldest first. A file that only has such a name is left alone. */
export function earlierParts(last: Part): Part[] {
  const { path } = last;
  return partNumbers(path).flatMap((number) => {
    try {
      const part = openPart(partPath(path, number));
      if (isSameRecording(part, last)) return part;
      closeSync(part.fd);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
    }
    return [];
  });
}
