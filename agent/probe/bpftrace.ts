import { spawn, spawnSync, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { cpus } from 'node:os';
import { createInterface } from 'node:readline';
import { codeOf } from '../errors.js';
import { readProc } from '../proc/process.js';
import type { Script } from './script.js';

const CAP_SYS_ADMIN = 21n;
const CAP_PERFMON = 38n;
const CAP_BPF = 39n;
const EXIT_PATIENCE_MILLIS = 2000;
const DETACH_MILLIS = 200;
const MAP_KEYS = '32768';
const HARMLESS = /RLIMIT_MEMLOCK|uprobe_events|failed to detach|^\s*~*$/;
const NEEDS_ROOT = 'probes need root; run waitgraph with sudo, or in a privileged container';

/** Some of these were renamed between 0.17 and 0.23. */
const SETTINGS = {
  BPFTRACE_MAP_KEYS_MAX: MAP_KEYS,
  BPFTRACE_MAX_MAP_KEYS: MAP_KEYS,
  // Each processor has a buffer of this size.
  BPFTRACE_PERF_RB_PAGES: cpus().length <= 16 ? '512' : '128',
  // With DWARF it would probe after the prologue, where the arguments have left their registers.
  BPFTRACE_SYMBOL_SOURCE: 'symbol_table',
  // Naming a stack takes 0.17 most of a second, and now and then closes its own output. We name the frames instead.
  BPFTRACE_NO_USER_SYMBOLS: '1',
};

function isPrivileged(): boolean {
  const held = BigInt(`0x${/^CapEff:\s*(\w+)/m.exec(readProc('self/status') ?? '')?.[1] ?? 0}`);
  const has = (capability: bigint): boolean => ((held >> capability) & 1n) === 1n;
  return has(CAP_SYS_ADMIN) || (has(CAP_BPF) && has(CAP_PERFMON));
}

export function requirePrivilege(): void {
  if (!isPrivileged()) throw new Error(NEEDS_ROOT);
}

const program = (): string => process.env.WAITGRAPH_BPFTRACE || 'bpftrace';
const notInstalled = (): string =>
  `${program()} is not installed; install it with: sudo apt-get install bpftrace`;

/** Why probes cannot be loaded here, with the fix. It starts bpftrace to see, which takes a moment. */
export function probeObstacle(): string | undefined {
  if (spawnSync(program(), ['--version']).error) return notInstalled();
  return isPrivileged() ? undefined : NEEDS_ROOT;
}

/** One run of bpftrace, which loads nothing until `load` is called. */
export class Bpftrace {
  private readonly child: ChildProcessWithoutNullStreams;
  private stopping = false;
  /** Settles once it has exited and all its output is read: with the failure, or null if we ended it. */
  readonly ended: Promise<Error | null>;

  constructor(
    private readonly script: Script,
    onLine: (line: string) => void,
    mayStopProcesses = false,
  ) {
    const flags = [
      ...['-q', '-B', 'line'],
      ...(mayStopProcesses ? ['--unsafe'] : []),
      ...(script.process === undefined ? [] : ['-p', String(script.process)]),
    ];
    // Detached, so that Ctrl-C reaches us alone and we can read its last counts.
    this.child = spawn(program(), [...flags, '-'], {
      detached: true,
      env: { PATH: process.env.PATH, ...SETTINGS },
    });
    this.child.stdin.on('error', () => undefined);
    createInterface(this.child.stdout).on('line', onLine);
    let complaint: string | undefined;
    createInterface(this.child.stderr).on('line', (line) => {
      if (/^Lost \d+ events/.test(line)) onLine(line);
      else if (!HARMLESS.test(line) && !/error/i.test(complaint ?? '')) complaint = line;
    });
    const kill = (): void => void this.child.kill('SIGKILL');
    process.on('exit', kill);
    this.ended = new Promise<Error | null>((resolve) => {
      this.child.on('error', (error) =>
        resolve(codeOf(error) === 'ENOENT' ? new Error(notInstalled()) : error),
      );
      this.child.on('close', (_, signal) => resolve(this.stopping ? null : failureOf(complaint, signal)));
    }).finally(() => process.off('exit', kill));
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  load(): void {
    this.child.stdin.end(this.script.text);
  }

  async stop(): Promise<void> {
    if (!this.stopping) for (const signal of ['SIGINT', 'SIGCONT'] as const) this.child.kill(signal);
    this.stopping = true;
    const timer = setTimeout(
      () => this.child.kill('SIGKILL'),
      EXIT_PATIENCE_MILLIS + DETACH_MILLIS * this.script.probes,
    );
    // It may have a backlog to print.
    this.child.stdout.on('data', () => timer.refresh());
    await this.ended;
    clearTimeout(timer);
  }
}

function failureOf(complaint: string | undefined, signal: string | null): Error {
  if (/root user|not permitted|lockdown/i.test(complaint ?? '')) return new Error(NEEDS_ROOT);
  if (!complaint || signal) return new Error(`bpftrace ended${signal ? ` with ${signal}` : ''}`);
  return new Error(
    `bpftrace failed (${complaint.trim().slice(0, 300)}); it needs version 0.17 or later, and a kernel with uprobes`,
  );
}
