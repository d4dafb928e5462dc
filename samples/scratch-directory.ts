import { execFileSync, spawn, type ChildProcess } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chownSync, closeSync, mkdtempSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { connect, createServer, type AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

const START_TIMEOUT_MILLIS = 60_000;

/**
 * Cleans up when its input closes, which happens however we end, even by kill -9.
 * Each line of input is the pid of a program that has started, or with a minus sign, of one that has ended.
 */
const JANITOR = `
  pids=
  while read -r line; do
    pids=$(for pid in $pids \${line##-*}; do [ "-$pid" = "$line" ] || echo "$pid"; done)
  done
  for pid in $pids; do kill -QUIT "$pid"; kill -CONT "$pid"; done
  running() { for pid in $pids; do kill -0 "$pid" && return 0; done; return 1; }
  tries=0
  while running && [ $((tries += 1)) -le 150 ]; do sleep 0.1; done
  rm -rf -- "$1"`;

/** A program tells the janitor of itself, since we could be killed before we did. */
const REGISTER_AND_RUN = 'echo $$ >&3 && exec "$@" 3>&-';

/** A connection that has just closed keeps the kernel from giving its port to another program, but lets us listen there. */
export async function freePort(): Promise<number> {
  const server = createServer((socket) => socket.end()).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(connect(port, '127.0.0.1').resume(), 'close');
  await once(server.close(), 'close');
  return port;
}

/** A server refuses to run as root. */
function unprivilegedUser(): { uid: number; gid: number } | undefined {
  if (process.getuid?.() !== 0) return undefined;
  const id = (flag: string): number => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return { uid: id('-u'), gid: id('-g') };
}

/** A throw-away server of any engine in a private directory: on loopback only, and behind a random password. */
export abstract class Scratch {
  readonly directory = mkdtempSync(join(tmpdir(), 'waitgraph-'));
  password = randomBytes(16).toString('hex');
  readonly user = unprivilegedUser();
  port = 0;
  /** Other servers of the same sample, which go when this one does. */
  readonly companions: Scratch[] = [];
  protected env: NodeJS.ProcessEnv = { PATH: process.env.PATH, LC_ALL: 'C' };
  private readonly running = new Set<ChildProcess>();
  private readonly janitor = spawn('sh', ['-c', JANITOR, 'sh', this.directory], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  private removal: Promise<unknown> | undefined;

  constructor(readonly programs: string) {
    this.janitor.stdin.on('error', () => undefined);
    writeFileSync(join(this.directory, 'password'), this.password);
    if (this.user) chownSync(this.directory, this.user.uid, this.user.gid);
  }

  abstract start(): Promise<void>;

  async remove(): Promise<void> {
    this.removal ??= once(this.janitor, 'exit');
    this.janitor.stdin.end();
    await Promise.all([this.removal, ...this.companions.map((other) => other.remove())]);
  }

  protected async complete(program: string, flags: string[]): Promise<void> {
    const [status] = (await once(this.run(program, flags), 'exit')) as [number];
    if (status !== 0) throw this.failure(`${program} failed`);
  }

  /** Waits until `server` takes a connection. */
  protected async untilAnswers(
    server: ChildProcess,
    open: () => Promise<{ end(): Promise<void> }>,
  ): Promise<ChildProcess> {
    for (
      const deadline = Date.now() + START_TIMEOUT_MILLIS;
      this.running.has(server) && Date.now() < deadline;
      await sleep(50)
    ) {
      const client = await open().catch(() => undefined);
      await client?.end();
      if (client) return server;
    }
    throw this.failure('the scratch server did not start');
  }

  protected run(program: string, flags: string[]): ChildProcess {
    if (this.removal) throw new Error('the scratch server was removed');
    const log = openSync(join(this.directory, 'log'), 'a');
    // Detached, so that Ctrl-C reaches us alone and the janitor does the rest in order.
    const child = spawn(
      '/bin/sh',
      ['-c', REGISTER_AND_RUN, 'sh', resolve(this.programs, program), ...flags],
      {
        ...this.user,
        cwd: this.directory,
        env: this.env,
        detached: true,
        stdio: ['ignore', log, log, this.janitor.stdin],
      },
    );
    closeSync(log);
    const forget = (): void => {
      this.running.delete(child);
      if (!this.removal) this.janitor.stdin.write(`-${child.pid}\n`);
    };
    this.running.add(child.on('exit', forget).on('error', forget));
    return child;
  }

  private failure(what: string): Error {
    return new Error(
      `${what}: ${readFileSync(join(this.directory, 'log'), 'utf8').trim().split('\n').slice(-4).join(' ')}`,
    );
  }
}
