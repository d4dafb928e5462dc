import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { createReadStream, readFileSync, type ReadStream } from 'node:fs';
import { codeOf, InputError, messageOf } from '../errors.js';
import { Watchdog } from '../holds/hold.js';
import { installedFile, ONE_FILE_AGENT } from '../installed.js';
import { LOADER_WORDS, type AgentCommand } from './command.js';
import {
  fromAgentSchema,
  helloSchema,
  KEEP_ALIVE_MILLIS,
  PROTOCOL,
  readValues,
  type Call,
  type ToAgent,
} from './protocol.js';
import { runtimeRequestSchema, runtimeScript } from './runtime.js';

const START_TIMEOUT_MILLIS = 15_000;
const EXIT_GRACE_MILLIS = 2000;
const STDERR_KEPT = 400;
/** An old Node repeats the option that it does not know, which would crowd out its reason. */
const ECHOED_LOADER = /--import=data:\S+/g;
/** A login script may print before the agent does. */
const BANNER_LINES = 1000;

let sourceLine: string | undefined;
let script: string | undefined;

/** An ssh whose link is cut would not notice for hours that its input has ended. */
const children = new Set<ChildProcessWithoutNullStreams>();
process.on('exit', () => children.forEach((child) => child.kill('SIGKILL')));

interface Pending {
  resolve(result: unknown): void;
  reject(error: Error): void;
  onEvent?(event: object): void;
}

/** One run of an agent's command, and the calls that are under way on it. */
export class Channel {
  /** Resolves once the agent has said hello, or never will. */
  readonly opened: Promise<void>;
  /** Why it has ended. */
  failure: string | undefined;
  isOpen = false;
  /** The agent's clock less ours. */
  skewMillis = 0;
  private readonly child: ChildProcessWithoutNullStreams;
  private readonly pending = new Map<number, Pending>();
  private readonly watchdogs = new Set<Watchdog>();
  private readonly timers: [start: NodeJS.Timeout, keepAlive: NodeJS.Timeout];
  private settleOpening!: () => void;
  private runtime: ReadStream | undefined;
  private lastId = 0;
  private bannerLines = 0;

  constructor(private readonly command: AgentCommand) {
    const { words, wantsSource, sendsRuntime } = command;
    const [program, ...args] = words;
    if (sendsRuntime) script ??= runtimeScript(LOADER_WORDS);
    this.opened = new Promise((resolve) => (this.settleOpening = resolve));
    if (wantsSource)
      sourceLine ??= `${JSON.stringify(readFileSync(installedFile(ONE_FILE_AGENT), 'utf8'))}\n`;
    // Detached, it can neither prompt on our terminal nor die of a Ctrl-C before its holds are reported released.
    this.child = spawn(program!, args, { detached: true });
    children.add(this.child.on('exit', () => children.delete(this.child)));
    let stderr = '';
    this.child.stderr.setEncoding('utf8').on('data', (text: string) => {
      stderr = (stderr + text).replace(ECHOED_LOADER, '--import').slice(-STDERR_KEPT);
    });
    this.child.stdin.on('error', () => undefined);
    this.child
      .on('error', (error) =>
        this.fail(codeOf(error) === 'ENOENT' ? `there is no program ${program}` : messageOf(error)),
      )
      .on('close', (status, signal) =>
        this.fail(stderr.trim().replace(/\s+/g, ' ') || `it ended with ${signal ?? `status ${status}`}`),
      );
    readValues(
      this.child.stdout,
      (value) => this.receive(value),
      () => this.fail('it sent a message that is too long'),
    );
    if (wantsSource) this.child.stdin.write(sendsRuntime ? script : sourceLine);
    this.timers = [
      setTimeout(
        () => this.isOpen || this.fail(`it did not start within ${START_TIMEOUT_MILLIS / 1000} s`),
        START_TIMEOUT_MILLIS,
      ),
      setInterval(() => this.isOpen && this.send({ beat: true }), KEEP_ALIVE_MILLIS),
    ];
  }

  get hasSentRuntime(): boolean {
    return this.runtime !== undefined;
  }

  ask(call: Call, request: unknown, onEvent?: Pending['onEvent']): Promise<unknown> {
    if (!this.isOpen) return Promise.reject(new Error(this.failure ?? 'it has not started yet'));
    return new Promise((resolve, reject) => {
      this.pending.set(++this.lastId, { resolve, reject, onEvent });
      this.send({ id: this.lastId, call, request });
    });
  }

  /** A call that lasts until `signal` aborts. Each side ends it when the other falls silent. */
  async stream(
    call: Call,
    request: unknown,
    onEvent: (event: object) => void,
    signal: AbortSignal,
  ): Promise<void> {
    if (signal.aborted) return;
    const ended = this.ask(call, request, onEvent);
    const abort = this.send.bind(this, { abort: this.lastId });
    const watchdog = new Watchdog(
      () => this.fail('it fell silent'),
      () => this.send({ beat: true }),
    );
    this.watchdogs.add(watchdog);
    signal.addEventListener('abort', abort);
    try {
      await ended;
    } finally {
      watchdog.close();
      this.watchdogs.delete(watchdog);
      signal.removeEventListener('abort', abort);
    }
  }

  /** The end of its input ends an agent, and the holds that it has. */
  fail(reason: string): void {
    if (this.failure !== undefined) return;
    [this.failure, this.isOpen] = [reason, false];
    for (const timer of this.timers) clearTimeout(timer);
    for (const call of this.pending.values()) call.reject(new Error(reason));
    this.pending.clear();
    this.settleOpening();
    this.runtime?.destroy();
    for (const stream of [this.child.stdin, this.child.stdout, this.child.stderr]) stream.destroy();
    setTimeout(() => this.child.kill('SIGKILL'), EXIT_GRACE_MILLIS).unref();
  }

  private send(message: ToAgent): void {
    if (this.isOpen) this.child.stdin.write(`${JSON.stringify(message)}\n`);
  }

  private receive(value: unknown): void {
    if (this.failure !== undefined) return;
    if (!this.isOpen) return this.greet(value);
    const { data: message } = fromAgentSchema.safeParse(value);
    if (!message) return this.fail('it sent something that is not a message');
    for (const watchdog of this.watchdogs) watchdog.feed();
    if ('beat' in message) return;
    const call = this.pending.get(message.id);
    if (!call) return this.fail('it answered a question that was not asked');
    if ('event' in message) {
      try {
        return call.onEvent?.(message.event);
      } catch (error) {
        return this.fail(messageOf(error));
      }
    }
    this.pending.delete(message.id);
    if ('error' in message) call.reject(new (message.isInput ? InputError : Error)(message.error));
    else call.resolve(message.result);
  }

  /** The time to start runs anew with each piece that the host takes, so a slow link is not a failure. */
  private sendRuntime(): void {
    this.runtime = createReadStream(process.execPath)
      .on('error', (error) => this.fail(messageOf(error)))
      .on('data', () => this.timers[0].refresh());
    this.runtime.pipe(this.child.stdin, { end: false });
  }

  private greet(value: unknown): void {
    const wanted = this.command.sendsRuntime && runtimeRequestSchema.safeParse(value).data?.waitgraph;
    if (wanted === 'send runtime' && !this.runtime) return this.sendRuntime();
    if (wanted === 'send source' && ++this.bannerLines <= BANNER_LINES)
      return void this.child.stdin.write(sourceLine);
    const { data: hello } = helloSchema.safeParse(value);
    if (!hello)
      return ++this.bannerLines > BANNER_LINES ? this.fail('its command starts something else') : undefined;
    if (hello.protocol !== PROTOCOL)
      return this.fail(
        `it is of another version, with protocol ${hello.protocol} where this one has ${PROTOCOL}`,
      );
    [this.isOpen, this.skewMillis] = [true, hello.now - Date.now()];
    this.settleOpening();
  }
}
