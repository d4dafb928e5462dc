import { closeSync, openSync, readSync } from 'node:fs';
import { codeOf } from '../../errors.js';

/** What was read cannot be right: the process changed it, or ended, under the reader. */
export class TornRead extends Error {}

const PAGE_BYTES = 4096;

export const PTRACE_FIX =
  "run waitgraph as root, or as the server's user where kernel.yama.ptrace_scope is 0";
export const lacksPtrace = (error: unknown): boolean => /^(EACCES|EPERM)$/.test(codeOf(error));
export const isTornOrGone = (error: unknown): boolean =>
  error instanceof TornRead || /^(ENOENT|ESRCH)$/.test(codeOf(error));

/** Read-only access to a running process. It neither stops nor signals it. */
export class ProcessMemory {
  private readonly fd: number;

  /** Throws EACCES or EPERM without ptrace permission. */
  constructor(readonly pid: number) {
    this.fd = openSync(`/proc/${pid}/mem`, 'r');
  }

  bytes(address: number, length: number): Buffer {
    if (!Number.isSafeInteger(address) || address <= 0) throw new TornRead('wild pointer');
    const buffer = Buffer.allocUnsafe(length);
    try {
      if (readSync(this.fd, buffer, 0, length, address) === length) return buffer;
    } catch {
      // Unmapped: the same as a short read.
    }
    throw new TornRead('unmapped address');
  }

  int32(address: number): number {
    return this.bytes(address, 4).readInt32LE();
  }

  pointer(address: number): number {
    return Number(this.bytes(address, 8).readBigUInt64LE());
  }

  /** Up to `limit` bytes of a C string, without touching a page past its end. */
  string(address: number, limit = 64): Buffer {
    let bytes = Buffer.alloc(0);
    while (bytes.length < limit && !bytes.includes(0)) {
      const at = address + bytes.length;
      const length = Math.min(limit - bytes.length, PAGE_BYTES - (at % PAGE_BYTES));
      bytes = Buffer.concat([bytes, this.bytes(at, length)]);
    }
    return bytes.includes(0) ? bytes.subarray(0, bytes.indexOf(0)) : bytes;
  }

  close(): void {
    closeSync(this.fd);
  }
}

export function withMemory<T>(pid: number, read: (memory: ProcessMemory) => T): T {
  const memory = new ProcessMemory(pid);
  try {
    return read(memory);
  } finally {
    memory.close();
  }
}

export function bounded(count: number, limit: number): number {
  if (count < 0 || count > limit) throw new TornRead('count out of range');
  return count;
}
