import { spawnSync } from 'node:child_process';
import { fstatSync, statSync } from 'node:fs';
import { InputError } from '../../agent/errors.js';

/**
 * Keeps other recorders off an open file until it is closed, which the kernel does however we end. Node has no flock(2),
 * but a lock that flock(1) takes on our descriptor stays with it. Without that program, or on a file system without
 * locks, recording goes on, and the writer stops when it finds that the file has changed.
 */
export function lockRecording(fd: number, path: string): void {
  const { status, stderr } = spawnSync('flock', ['-n', '3'], { stdio: ['ignore', 'ignore', 'pipe', fd] });
  const isHeld = status === 1 && stderr.length === 0;
  const wasRotated = statSync(path, { throwIfNoEntry: false })?.ino !== fstatSync(fd).ino;
  if (isHeld || wasRotated)
    throw new InputError(`another recorder is writing ${path}; stop it first, or give another name`);
}
