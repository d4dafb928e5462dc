import { readSync } from 'node:fs';
import type { Look } from '../observation/types.js';

/** The moments that an engine has described in a file of its own. */
export interface TraceFile {
  /** What such a file is called. */
  format: string;
  /** At least one, the oldest first. */
  looks: Look[];
  /** About what could not be read. */
  warnings: string[];
}

const CHUNK_BYTES = 64 * 1024;

/** The file's lines, a chunk at a time. Of a line that is longer than a chunk, only the start is kept. */
export function* linesOf(fd: number): Generator<string[]> {
  const [buffer, decoder] = [Buffer.allocUnsafe(CHUNK_BYTES), new TextDecoder()];
  let rest = '';
  for (let at = 0, length; (length = readSync(fd, buffer, 0, CHUNK_BYTES, at)) > 0; at += length) {
    const lines = decoder.decode(buffer.subarray(0, length), { stream: true }).split(/[\r\n]/);
    lines[0] = rest.length > CHUNK_BYTES ? rest : rest + lines[0];
    rest = lines.pop()!;
    yield lines;
  }
  yield [rest];
}
