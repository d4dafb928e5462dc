/** Each supervisor keeps one file, from which its hold can be found and undone should it die. */
import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
  type Stats,
} from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../errors.js';
import { machineId } from '../host/proc/process.js';
import type { Identity } from '../probes/processes.js';
import type { Hold, StopPoint } from './hold.js';

const FORMAT = 1;
const ROOT_DIRECTORY = '/run/waitgraph';

export interface HeldProcess {
  hold: Hold;
  /** Null for a lock that was taken through SQL. */
  process: Identity | null;
  /** Its registers as the kernel showed them at the stop, to tell this stop from a later one. */
  position: string | null;
}

/** The first and last address. */
export type Place = [number, number];

/** Where probes were allowed to stop a process. */
export interface Trap extends Pick<Hold, 'server' | 'serverStartedAt' | 'segment'> {
  /** A postmaster, whose children it catches, or else the bare process. */
  owner: Identity;
  /** Where a caught process can come to rest. */
  places: Place[];
}

export interface HoldRecord {
  id: string;
  /** The supervisor, by the name that format 1 stores. */
  guardian: Identity;
  /** Written before the probes are loaded, and dropped once all that they stopped is in `held`. */
  armed?: { bpftrace: Identity; traps: Trap[]; moment: StopPoint; since: number; leaseMillis: number };
  held: HeldProcess[];
}

const ownId = (): number => process.geteuid!();

/** The same for every session of a user, whatever its TMPDIR. */
const ownDirectory = (): string =>
  process.env.WAITGRAPH_STATE_DIR || (ownId() === 0 ? ROOT_DIRECTORY : `/tmp/waitgraph-holds-${ownId()}`);

const isTrusted = ({ uid, mode }: Stats): boolean => (uid === 0 || uid === ownId()) && (mode & 0o022) === 0;

export function prepareDirectory(): void {
  const directory = ownDirectory();
  try {
    // Anyone may read root's, so that their snapshots name its holds.
    if (mkdirSync(directory, { recursive: true, mode: 0o700 }) && ownId() === 0) chmodSync(directory, 0o755);
    const stat = lstatSync(directory);
    if (!stat.isDirectory() || !isTrusted(stat)) throw new Error('another user can write there');
  } catch (error) {
    throw new Error(
      `cannot keep the state of holds in ${directory}: ${messageOf(error)}; set WAITGRAPH_STATE_DIR to a directory of your own`,
    );
  }
}

export function writeRecord(record: HoldRecord): void {
  const path = join(ownDirectory(), `${record.id}.json`);
  writeFileSync(`${path}.new`, JSON.stringify({ format: FORMAT, world: machineId(), ...record }), {
    mode: 0o600,
  });
  chmodSync(`${path}.new`, 0o644);
  renameSync(`${path}.new`, path);
}

export function removeRecord(id: string): void {
  for (const ending of ['json', 'json.new']) rmSync(join(ownDirectory(), `${id}.${ending}`), { force: true });
}

export const ownRecords = (): HoldRecord[] => recordsIn(ownDirectory());

/** Those that this user can see but not release. */
export const rootRecords = (): HoldRecord[] =>
  ownDirectory() === ROOT_DIRECTORY || process.env.WAITGRAPH_STATE_DIR ? [] : recordsIn(ROOT_DIRECTORY);

function recordsIn(directory: string): HoldRecord[] {
  const stat = lstatSync(directory, { throwIfNoEntry: false });
  if (!stat?.isDirectory() || !isTrusted(stat)) return [];
  return readdirSync(directory).flatMap((name) => {
    try {
      const path = join(directory, name);
      const file = lstatSync(path);
      if (!name.endsWith('.json') || !file.isFile() || !isTrusted(file)) return [];
      const record = JSON.parse(readFileSync(path, 'utf8')) as HoldRecord & { format: number; world: string };
      return record.format === FORMAT && record.world === machineId() && name === `${record.id}.json`
        ? record
        : [];
    } catch {
      // Its hold has just ended.
      return [];
    }
  });
}
