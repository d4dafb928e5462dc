import { constants } from 'node:os';
import { printable } from '../../tui/rows/printable.js';
import { withoutSecretArguments } from './secret-arguments.js';

export const EXIT = { worked: 0, failed: 1, badUsage: 2, matched: 3 };

export const hasTerminal = (): boolean =>
  process.stdin.isTTY && process.stdout.isTTY && process.env.TERM !== 'dumb';

export function warn(message: string): void {
  process.stderr.write(`waitgraph: ${printable(withoutSecretArguments(message))}\n`);
}

/** Turns the signals that would kill us into an abort, so that the terminal and scratch servers are tidied first. */
export function catchSignals(): AbortSignal {
  const controller = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'] as const) {
    process.on(name, () => {
      const status = 128 + constants.signals[name];
      if (controller.signal.aborted) process.exit(status);
      process.exitCode = status;
      controller.abort();
    });
  }
  return controller.signal;
}

/** Exits once the output is written: a name look-up that hangs must not keep us alive. */
export async function exitWith(status: typeof process.exitCode): Promise<never> {
  await Promise.all(
    [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write('', resolve))),
  );
  process.exit(status);
}
