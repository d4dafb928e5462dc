import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { crc32 } from 'node:zlib';
import { Dwarf } from './dwarf.js';
import { cString, ElfFile } from './elf.js';
import { readLayouts, type Layouts } from './layouts.js';

export interface Wanted {
  variables: readonly string[];
  structs: readonly string[];
  constants: readonly string[];
}

export interface DebugInfo extends Layouts {
  /** Offsets from where the start of the file is mapped. */
  variables: Record<string, number>;
}

const CACHE_FORMAT = 1;

/**
 * Addresses and layouts from a binary or its separate debug file.
 * `path` is opened; `installedAt` is where it was installed, which differs for /proc/PID/exe.
 */
export function readDebugInfo(path: string, installedAt: string, wanted: Wanted): DebugInfo {
  const opened: ElfFile[] = [];
  const open = (file: string): ElfFile => opened[opened.push(new ElfFile(file)) - 1]!;
  try {
    const binary = open(path);
    const cacheFile = cacheFileOf(binary, wanted);
    const cached = cacheFile && readCache(cacheFile);
    if (cached) return cached;

    const debug = binary.has('.debug_info') ? binary : findDebugFile(binary, installedAt, open);
    const addresses = { ...binary.variables(wanted.variables), ...debug?.variables(wanted.variables) };
    const variables = Object.fromEntries(
      Object.entries(addresses).map(([name, at]) => [name, at - binary.linkedAt]),
    );
    // Not cached: debug information may be installed later.
    if (!debug) return { variables, structs: {}, constants: {} };

    const shared = findSharedFile(debug, debug === binary ? installedAt : debug.path, open);
    const dwarf = new Dwarf(debug, shared && new Dwarf(shared));
    const info = { variables, ...readLayouts(dwarf, wanted.structs, wanted.constants) };
    if (cacheFile && Object.keys(info.structs).length > 0) writeCache(cacheFile, info);
    return info;
  } finally {
    for (const file of opened) file.close();
  }
}

type Open = (path: string) => ElfFile;

const debugRoot = (): string => process.env.WAITGRAPH_DEBUG_DIR || '/usr/lib/debug';
const byBuildId = (id: string): string =>
  join(debugRoot(), '.build-id', id.slice(0, 2), `${id.slice(2)}.debug`);

/** Looks where gdb does, and takes only a file that belongs to this very build. */
function findDebugFile(binary: ElfFile, installedAt: string, open: Open): ElfFile | undefined {
  const id = binary.buildId();
  const link = binary.section('.gnu_debuglink');
  const home = dirname(installedAt);
  const linked = link.length > 0 ? [home, join(home, '.debug'), join(debugRoot(), home)] : [];
  const paths = [
    ...(id ? [byBuildId(id)] : []),
    ...linked.map((directory) => join(directory, cString(link, 0))),
  ];
  const belongs = (file: ElfFile): boolean =>
    id ? file.buildId() === id : crc32(readFileSync(file.path)) === link.readUInt32LE(link.length - 4);
  return paths
    .filter((path) => existsSync(path))
    .map(open)
    .find((file) => file.has('.debug_info') && belongs(file));
}

function findSharedFile(debug: ElfFile, debugPath: string, open: Open): ElfFile | undefined {
  const link = debug.section('.gnu_debugaltlink');
  if (link.length === 0) return undefined;
  const id = link.toString('hex', link.indexOf(0) + 1);
  return [resolve(dirname(debugPath), cString(link, 0)), byBuildId(id)]
    .filter((path) => existsSync(path))
    .map(open)
    .find((file) => file.buildId() === id);
}

function cacheFileOf(binary: ElfFile, wanted: Wanted): string | null {
  const id = binary.buildId();
  const request = createHash('sha256')
    .update(JSON.stringify([CACHE_FORMAT, wanted]))
    .digest('hex')
    .slice(0, 12);
  return (
    id && join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'waitgraph', `${id}-${request}.json`)
  );
}

function readCache(path: string): DebugInfo | undefined {
  try {
    const info = JSON.parse(readFileSync(path, 'utf8')) as DebugInfo;
    return info.variables && info.structs && info.constants ? info : undefined;
  } catch {
    return undefined;
  }
}

function writeCache(path: string, info: DebugInfo): void {
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    writeFileSync(`${path}.${process.pid}`, JSON.stringify(info));
    renameSync(`${path}.${process.pid}`, path);
  } catch {
    // A read-only home or a full disk only costs the next run some time.
  }
}
