import { closeSync, openSync, readSync } from 'node:fs';

/** What was read cannot be right: the process changed it, or ended, under the reader. */
export class TornRead extends Error {}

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
