import { closeSync, openSync, statSync } from 'node:fs';
import { InputError } from '../errors.js';
import { orNothing } from '../host/proc/process.js';
import { readDeadlockLog } from './mariadb/deadlock-log.js';
import { readOracleTrace } from './oracle/trace-file.js';
import type { TraceFile } from './trace-file.js';

/** Undefined if the file is no engine's trace. Throws InputError for one that tells of no waits. */
export function readTraceFile(path: string): TraceFile | undefined {
  // Whoever tries it next says why it cannot be read.
  const fd = orNothing(() => (statSync(path).isFile() ? openSync(path, 'r') : undefined));
  if (fd === undefined) return undefined;
  try {
    return readOracleTrace(path, fd) ?? readDeadlockLog(path, fd);
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${path}: ${error.message}`) : error;
  } finally {
    closeSync(fd);
  }
}
