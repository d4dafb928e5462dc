import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { cpus } from 'node:os';
import { createInterface } from 'node:readline';
import { codeOf } from '../errors.js';
import { readStat } from '../host/proc/process.js';
import { isUninterruptible } from '../observation/types.js';
import { failureOf, notInstalled, program } from './obstacles.js';
import type { Script } from './script.js';

const EXIT_PATIENCE_MILLIS = 2000;
const DETACH_MILLIS = 200;
const MAP_KEYS = '32768';
const HARMLESS = /WARNING:|RLIMIT_MEMLOCK|uprobe_events|failed to detach|^\s*~*$/;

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

/** One run of bpftrace, which loads nothing until `load` is called. */
export class Bpftrace {
  private readonly child: ChildProcessWithoutNullStreams;
  private stopping = false;
  /** It did not end when it was told to, so its last output is missing. */
  wasKilled = false;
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
      else if (!HARMLESS.test(line) && !/\berror\b/i.test(complaint ?? '')) complaint = line;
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
    // It prints its last counts after it has detached, which can queue in the kernel. A kill would not shorten that.
    const isInKernel = (): boolean => this.pid !== undefined && isUninterruptible(readStat(this.pid));
    const timer: NodeJS.Timeout = setTimeout(
      () => {
        if (isInKernel()) timer.refresh();
        else this.wasKilled = this.child.kill('SIGKILL');
      },
      EXIT_PATIENCE_MILLIS + DETACH_MILLIS * this.script.probes,
    );
    // It may have a backlog to print.
    this.child.stdout.on('data', () => timer.refresh());
    await this.ended;
    clearTimeout(timer);
  }
}
