import { closeSync, constants, fstatSync, openSync, readdirSync, readSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { getSystemErrorMap } from 'node:util';
import { InputError, messageOf } from '../../agent/errors.js';
import { FIRST_LINE, FORMAT, KIND, readFrames, SIGNATURE, type Header } from './format.js';

/** One open file of a recording. */
export interface Part {
  path: string;
  fd: number;
  size: number;
  id: string;
  /** Where its entries start. */
  start: number;
}

const NUMBER_DIGITS = 6;
const MAX_HEADER_BYTES = 64 * 1024;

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
    checkFirstLine(path, fd);
    const [frame] = readFrames(fd, FIRST_LINE.length, Math.min(stat.size, MAX_HEADER_BYTES));
    const id = frame?.kind === KIND.header ? idIn(frame.body) : undefined;
    if (id === undefined) throw new InputError(`${path} is cut short or damaged before its first look`);
    return { path, fd, size: stat.size, id, start: frame!.next };
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

function idIn(body: Buffer): string | undefined {
  try {
    const { id } = JSON.parse(body.toString()) as Partial<Header>;
    return typeof id === 'string' ? id : undefined;
  } catch {
    return undefined;
  }
}

function checkFirstLine(path: string, fd: number): void {
  const buffer = Buffer.alloc(64);
  const text = buffer.toString('latin1', 0, readSync(fd, buffer, 0, buffer.length, 0));
  if (text.startsWith(FIRST_LINE.toString())) return;
  const format = Number(new RegExp(`^${SIGNATURE}(\\d+)`).exec(text)?.[1]);
  let why = 'is not a waitgraph recording';
  if (text === '') why = 'is empty';
  else if (format > FORMAT)
    why = `is from a newer waitgraph: it has format ${format}, and this version reads format ${FORMAT}`;
  else if (FIRST_LINE.toString().startsWith(text)) why = 'is cut short before its first look';
  else if (text.startsWith('\x1f\x8b') || text.startsWith('PK'))
    why += '; if it is an archive of one, unpack it';
  else if (text.replaceAll('\0', '').includes(SIGNATURE))
    why = 'is damaged; a recording is binary, and must not be saved or copied as text';

  throw new InputError(`${path} ${why}`);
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

/** The rotated parts of a recording, oldest first. A file that only has such a name is left alone. */
export function earlierParts({ path, id }: Part): Part[] {
  return partNumbers(path).flatMap((number) => {
    try {
      const part = openPart(partPath(path, number));
      if (part.id === id) return part;
      closeSync(part.fd);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
    }
    return [];
  });
}
