import { spawnSync } from 'node:child_process';
import {
  accessSync,
  closeSync,
  constants,
  existsSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  readSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { codeOf, InputError } from '../../agent/errors.js';
import { orNothing } from '../../agent/host/proc/process.js';
import { reasonOf } from '../../collector/recording/parts.js';
import { OWNER_ONLY } from '../../collector/recording/writer.js';

const FOLDER = 'waitgraph-bundle';
export const RECORDING = 'recording.wgr';
const GZIP_SIGNATURE = '1f8b';
const MAX_RECORDING_BYTES = 256 << 20;
const MAX_ARCHIVE_BYTES = 1 << 30;

const alreadyThere = (path: string): InputError =>
  new InputError(`${path} exists already; give the bundle a new name`);

/** Fails before any process has been paused for the bundle's sake. */
export function checkNewFile(path: string): void {
  if (existsSync(path)) throw alreadyThere(path);
  try {
    accessSync(dirname(path), constants.W_OK);
  } catch (error) {
    throw new InputError(`cannot write ${path}: ${reasonOf(error)}`);
  }
}

function inPrivateDirectory<T>(work: (directory: string) => T): T {
  const directory = mkdtempSync(join(tmpdir(), 'waitgraph-'));
  try {
    return work(directory);
  } finally {
    rmSync(directory, { recursive: true, force: true });
  }
}

/** The archive goes through a pipe, since tar would take a name with a colon for another host's file. */
function tar(args: string[], maxBuffer: number, input: number | 'ignore' = 'ignore'): Buffer | string {
  const { status, stdout, stderr, error } = spawnSync('tar', args, {
    stdio: [input, 'pipe', 'pipe'],
    maxBuffer,
  });
  if (codeOf(error) === 'ENOENT') throw new Error('a bundle needs the program tar, which is not installed');
  if (codeOf(error) === 'ENOBUFS') return `it would take more than ${maxBuffer >> 20} MiB`;
  return status === 0 ? stdout : stderr.toString().trim().split('\n')[0]!;
}

/** Packs what `fill` puts in the directory into a new gzipped tar file. */
export function writeArchive(path: string, fill: (directory: string) => void): void {
  const archive = inPrivateDirectory((directory) => {
    mkdirSync(join(directory, FOLDER));
    fill(join(directory, FOLDER));
    return tar(['-czf', '-', '-C', directory, FOLDER], MAX_ARCHIVE_BYTES);
  });
  if (typeof archive === 'string') throw new Error(`cannot make ${path}: ${archive}`);
  try {
    writeFileSync(path, archive, { flag: 'wx', mode: OWNER_ONLY });
  } catch (error) {
    if (codeOf(error) === 'EEXIST') throw alreadyThere(path);
    orNothing(() => rmSync(path));
    throw new InputError(`cannot write ${path}: ${reasonOf(error)}`);
  }
}

function withFile<T>(path: string, work: (fd: number) => T): T {
  const fd = openSync(path, 'r');
  try {
    return work(fd);
  } finally {
    closeSync(fd);
  }
}

export function isArchive(path: string): boolean {
  const start = Buffer.alloc(2);
  orNothing(() => statSync(path).isFile() && withFile(path, (fd) => readSync(fd, start)));
  return start.toString('hex') === GZIP_SIGNATURE;
}

/** Lends `open` a bundle's recording, as a file that is gone once it returns. Nothing else is unpacked. */
export function withRecordingOf<T>(path: string, open: (file: string) => T): T {
  const bytes = withFile(path, (fd) =>
    tar(['-xzOf', '-', `${FOLDER}/${RECORDING}`], MAX_RECORDING_BYTES, fd),
  );
  if (typeof bytes === 'string')
    throw new InputError(
      `${path} is not a waitgraph recording, nor a whole bundle (${bytes}); if it is an archive of a recording, unpack it`,
    );
  return inPrivateDirectory((directory) => {
    writeFileSync(join(directory, RECORDING), bytes);
    return open(join(directory, RECORDING));
  });
}
