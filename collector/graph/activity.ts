import { isIdle, isStopped, isUninterruptible } from '../../agent/observation/types.js';
import type { Activity, Process } from './node.js';

/** What a process does, where that reads the same on every engine. */
export function plainActivityOf(node: Process): Activity | undefined {
  const backend = node.backend;
  const process = backend.process;
  const earlier = node.earlier?.process;
  // A debugger or strace stops a process for an instant at a time.
  if (isStopped(process) && isStopped(earlier)) return 'stopped';
  if (isUninterruptible(process) && isUninterruptible(earlier) && process?.sleeps === earlier?.sleeps)
    return 'in I/O';
  if (isIdle(backend)) return backend.state === 'idle' ? 'idle' : 'idle in transaction';
  if (backend.state === 'disabled' || (backend.state === null && backend.type === null)) return 'unseen';
  return node.event === 'timer' ? 'sleeping' : undefined;
}
