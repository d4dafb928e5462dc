import { closeSync } from 'node:fs';
import { constants } from 'node:os';
import { isatty } from 'node:tty';
import { catchSignals } from './process.js';

/** At exit Node restores the modes of each terminal that it started with, and aborts if one has gone away. */
export function forgetLostTerminalsAtExit(): void {
  const terminals = [0, 1, 2].filter((fd) => isatty(fd));
  process.on('exit', () => {
    for (const fd of terminals.splice(0)) if (!isatty(fd)) closeSync(fd);
  });
}

/** As `catchSignals`, for work that must still be finished off when its terminal goes away. */
export function catchEndings(): AbortSignal {
  const signal = catchSignals();
  const lost = new AbortController();
  // Under nohup no stream is a terminal, and Node forgets that it was told to ignore the hang-up.
  const hasTerminal = process.stdout.isTTY || process.stderr.isTTY;
  const hangUp = (): void => {
    if (!hasTerminal) return;
    process.exitCode ??= 128 + constants.signals.SIGHUP;
    lost.abort();
  };
  // The kernel and the shell may each send one, which is not a user insisting.
  process.removeAllListeners('SIGHUP').on('SIGHUP', hangUp);
  if (process.stdout.isTTY) process.stdout.removeAllListeners('error').on('error', hangUp);
  if (isatty(0)) process.stdin.on('error', hangUp);
  return AbortSignal.any([signal, lost.signal]);
}
