import { remember } from '../collections.js';
import { groupsOfEach } from '../patterns.js';
import type { Binary, FunctionEntry } from './binary.js';
import { all, any, Expressions, integer, load, oneOf } from './expressions.js';
import { POSTGRES_EPOCH_MICROS, ROUNDING_MICROS } from '../host/proc/start-time.js';
import { hasKernelTypes, installedVersion } from './obstacles.js';
import { innermostPid, seesKernelPids } from '../host/proc/containers.js';
import { firesIn } from './one-process.js';
import type { Point, PointOf } from './profile.js';
import type { Filter } from './request.js';
import { ServerFacts } from './server-facts.js';

const MAX_PROBES = 400;
export const TICK_MILLIS = 100;

export type Code = (string | Code | false | undefined)[];

const flatten = (code: Code): string[] =>
  code.flatMap((part) => (Array.isArray(part) ? flatten(part) : part ? [part] : []));
const indented = (code: Code): string[] => flatten(code).map((line) => `  ${line}`);

export function when(test: string, code: Code, otherwise?: Code): Code {
  if (test === '1') return code;
  return [`if (${test}) {`, indented(code), otherwise && ['} else {', indented(otherwise)], '}'];
}

/** Casts only what may be of another type. */
export const int64 = (value: string): string =>
  /^(\$\w+$|\d+$|\(-\d+\)$|\(int64\)|\(\*uptr)|@/.test(value) ? value : `(int64)(${value})`;

export const assign = (variables: Record<string, string>): Code =>
  Object.entries(variables).map(([name, value]) => `$${name} = ${int64(value)};`);

/** A thread's entry in a map, by indexes below 8. The key is one word, so that `forget` can take it. */
export const slot = (...indexes: (string | number)[]): string =>
  indexes.reduce<string>((key, index) => `(${key} * 8 + ${index})`, '$tid');

/** bpftrace 0.27 keeps each deleted key on a stack of 512 bytes, unless the key is a variable. */
export const forget = (map: string, ...keys: string[]): Code =>
  keys.map((key) => [assign({ key }), `delete(${map}[$key]);`]);

/**
 * Given a plain path, bpftrace 0.17 searches all of the file's DWARF at every cast: 11 s for Greenplum's. Given a
 * wildcard, 0.20 and later attach once for each symbol table that has the function, and so see every call twice.
 */
const probeOf = (kind: string, { path, name }: FunctionEntry): string =>
  `${kind}:${(installedVersion()?.minor ?? NaN) < 20 ? path.replace(/\/exe$/, '$&*') : path}:${name}`;

type Place = Pick<Point, 'function' | 'library' | 'optional' | 'when'>;

export interface Script {
  text: string;
  /** For a bare process, which newer versions of bpftrace attach to alone. */
  process: number | undefined;
  probes: number;
  missing: string[];
}

/** Collects the probes of one binary, each of which runs only in the processes that were named. */
export class ProbeWriter {
  readonly expressions: Expressions;
  readonly facts: ServerFacts;
  readonly missing = new Set<string>();
  readonly bodies = new Map<string, Code>();
  private sessionProbe: string | undefined;

  constructor(readonly binary: Binary) {
    this.expressions = new Expressions(binary);
    this.facts = new ServerFacts(this.expressions);
  }

  onEntry(point: Place, code: Code): void {
    this.add('uprobe', point, when(this.expressions.test(point.when), code));
  }

  onReturn(point: Point, code: Code): void {
    this.add('uretprobe', point, code);
  }

  /** For a function of the executable whose name is not its own alone, or is only in a debug file. */
  atAddress(address: number, code: Code): void {
    this.bodies.set(`uprobe:${this.binary.mapping.path}:0x${address.toString(16)}`, code);
  }

  /** Sets $k0, $k1, $type and $mode. */
  readLock({ key, type, mode }: PointOf<'get' | 'wait' | 'release'>): Code {
    const { value } = this.expressions;
    return assign({ k0: value(key[0]), k1: value(key[1]), type: value(type), mode: value(mode) });
  }

  /** Sets $scope to twice the group, plus one for a session's lock. */
  readScope({ group, session }: PointOf<'get' | 'release' | 'release-all'>): Code {
    const { value } = this.expressions;
    return assign({ scope: `(${value(group)} & 3) * 2 + (${value(session)} != 0 ? 1 : 0)` });
  }

  /** Prints a line that `parseRecord` reads. */
  report(code: number, fields: string[], stack = false): string {
    const values = [integer(code), 'nsecs / 1000', ...this.who(), ...fields].map(int64);
    const format = `=${values.map(() => ' %lld').join('')}${stack ? '%s' : ''}\\n`;
    return `printf("${format}", ${[...values, ...(stack ? ['ustack(32)'] : [])].join(', ')});`;
  }

  who(): string[] {
    return ['$host', '$pid', '$tid', this.facts.session(), this.facts.slice()];
  }

  /** A probe fires in every process that runs the file, so each begins by finding whose process this is. */
  toString(): string {
    const { hosts } = this.binary;
    const { pid, server } = hosts[0]!;
    const byParent = server !== null && seesKernelPids() && hasKernelTypes();
    const isOurs = (host: Binary['hosts'][number]): string => {
      if (server === null) return firesIn(pid);
      return byParent ? `$parent == ${integer(host.pid)}` : this.inheritedFrom(host);
    };
    const ownPid = assign({ tid: 'tid', pid: server === null ? integer(pid) : this.facts.int('MyProcPid') });
    const application = assign({ application: this.facts.application(this.binary.profile.loginApplication) });
    const write = (probe: string, among: Binary['hosts'], body: Code): string => {
      const code = [
        byParent && assign({ parent: 'curtask->real_parent->tgid' }),
        assign({ host: integer(-1), base: '0' }),
        among.map((host) =>
          when(isOurs(host), assign({ host: integer(host.index), base: integer(host.base) })),
        ),
        when('$host >= 0', [
          ownPid,
          flatten(body).some((line) => line.includes('$application')) && application,
          body,
        ]),
      ];
      return [probe, '{', ...indented(code), '}\n'].join('\n');
    };
    const subjects = hosts.filter((host) => !host.onlyForSessions);
    return [...this.bodies]
      .map(([probe, body]) => write(probe, probe === this.sessionProbe ? hosts : subjects, body))
      .join('\n');
  }

  /** A coordinator notes each session's application before it gives work to executors. */
  followSessions(filter: Filter): void {
    const { sessions } = this.facts;
    const [site] = sessions ? this.binary.sitesOf({ function: sessions.dispatchFunction }) : [];
    if (!site) return;
    this.sessionProbe = probeOf('uprobe', site);
    this.bodies.set(this.sessionProbe, this.facts.noteSession(filter));
    this.facts.followsSessions = true;
  }

  /** From inside a container, or without the kernel's types, a child is known by its postmaster's variables. */
  private inheritedFrom(host: Binary['hosts'][number]): string {
    const { pid, startedAt, coordinatorStartedAt, segment, base } = host;
    const at = (variable: string, offset = 0): string =>
      integer(base + this.binary.variables.get(variable)! + offset);
    const hasStartedAt = (micros: number): string =>
      `(uint64)(${load(at('PgStartTime'))} - ${integer(micros - POSTGRES_EPOCH_MICROS - ROUNDING_MICROS)}) <= ${2 * ROUNDING_MICROS}`;
    const field = this.facts.sessions?.segmentField;
    const isExecutor =
      coordinatorStartedAt !== undefined &&
      field &&
      all(
        hasStartedAt(coordinatorStartedAt),
        `${load(at(field.variable, field.offset), 'int32')} == ${integer(segment!)}`,
      );
    return all(
      `${load(at('PostmasterPid'), 'int32')} == ${integer(innermostPid(pid))}`,
      any(hasStartedAt(startedAt!), isExecutor),
    );
  }

  private add(kind: string, point: Place, code: Code): void {
    const sites = this.binary.sitesOf(point);
    if (sites.length === 0 && !point.optional) {
      throw new Error(
        `${point.library ?? this.binary.name} has no function ${point.function}; run a build that keeps that symbol, or name a --profile that fits`,
      );
    }
    if (sites.length === 0) this.missing.add(point.function);
    for (const site of sites) remember(this.bodies, probeOf(kind, site), () => []).push(code);
  }
}

/** Tests the variables that `readLock` sets. */
export function lockMatches({ objects, types, modes }: Filter): string {
  const named = objects?.map((object) =>
    all(...object.key.map((word, index) => `$k${index} == ${integer(word)}`), oneOf('$type', object.types)),
  );
  return all(named && any(...named), oneOf('$type', types), oneOf('$mode', modes));
}

/** bpftrace 0.17 takes a map's type from its first use in the text, which must therefore set it. */
function declareMaps(text: string): Code {
  const keys = new Map<string, number>();
  for (const [name, key] of groupsOfEach(2, /(@\w+)\[([^\]]*)\]/g, text))
    keys.set(name, key.split(',').length);
  const settings = [...keys].map(([name, length]) => `${name}[${Array(length).fill(0).join(', ')}] = 0;`);
  return settings.length > 0 ? when('nsecs == 0', settings) : [];
}

/** The tick shows that the probes are live, and ends bpftrace with SIGPIPE once nobody reads it. */
export function assemble(writers: ProbeWriter[], onTick: Code = []): Script {
  const probes = writers.reduce((sum, { bodies }) => sum + bodies.size, 0);
  if (probes === 0) throw new Error('the profile has no probe point for this');
  if (probes > MAX_PROBES)
    throw new Error(`the profile names ${probes} functions; the limit is ${MAX_PROBES}`);
  const text = writers.join('\n');
  const tick = indented([declareMaps(text), 'printf("tick %lld\\n", nsecs / 1000);', onTick]);
  const host = writers[0]!.binary.hosts[0]!;
  return {
    text: [`interval:ms:${TICK_MILLIS}`, '{', ...tick, '}\n', text].join('\n'),
    process: host.server === null ? host.pid : undefined,
    probes,
    missing: [...new Set(writers.flatMap(({ missing }) => [...missing]))],
  };
}

export interface ProbeRecord {
  /** Says which point printed it. */
  code: number;
  micros: number;
  host: number;
  pid: number;
  thread: number;
  session: number;
  slice: number;
  /** As text, since a key needs all 64 bits. */
  fields: string[];
  stack?: string[];
}

export function parseRecord(words: string[]): ProbeRecord {
  const [code, micros, host, pid, thread, session, slice] = words.slice(0, 7).map(Number);
  return { code, micros, host, pid, thread, session, slice, fields: words.slice(7) } as ProbeRecord;
}
