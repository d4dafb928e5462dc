import { createReadStream } from 'node:fs';
import { InputError, messageOf } from './errors.js';

/** Reads a file, or standard input for `-`, and hands its text to `parse`, whose complaints get the file's name. */
export async function readInput<T>(file: string, maxBytes: number, parse: (text: string) => T): Promise<T> {
  const name = file === '-' ? 'standard input' : file;
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    const stream: AsyncIterable<Buffer> = file === '-' ? process.stdin : createReadStream(file);
    for await (const chunk of stream) {
      if ((size += chunk.length) > maxBytes)
        throw new Error(`it is too large: the limit is ${maxBytes / 2 ** 20} MiB`);
      chunks.push(chunk);
    }
  } catch (error) {
    throw new InputError(`cannot read ${name}: ${messageOf(error)}`);
  }
  const text = new TextDecoder().decode(Buffer.concat(chunks));
  try {
    if (text.includes('\0'))
      throw new InputError('this is not UTF-8 text; if it is UTF-16, save it as UTF-8');
    return parse(text);
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${name}: ${error.message}`) : error;
  }
}
