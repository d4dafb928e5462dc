import { createReadStream } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { remember } from '../../agent/collections.js';
import { codeOf, InputError } from '../../agent/errors.js';
import { SIGNATURE } from '../recording/format.js';
import { reasonOf } from '../recording/parts.js';
import { RECORD_CHARACTERS, ServerLog, type Entry } from './server-log.js';
import { copyOf } from './statements.js';
import { LogClock } from './times.js';
import { mayBeginMessage, Unwrapper } from './wrapping/unwrapper.js';

/** Web consoles put these into what is copied from them. */
const NO_BREAK_SPACE = '\u00a0';
/** As `docker compose logs` and `grep` write them. Node's `stripVTControlCharacters` can stall on a long line. */
// eslint-disable-next-line no-control-regex
const COLOUR = /\x1b\[[\d;]*[mK]/g;
const GZIP_FIRST_BYTE = 0x1f;
const NAME_CHARACTERS = 300;

/** A web console's table, or gcloud's YAML. The server's lines are quoted and folded in those, and would be misread. */
const OTHER_EXPORT =
  /^(?=.*\btimestamp\b)(?:"?[\w@. ]+"?[,;\t])*"?(?:@?message|textPayload)"?(?:[,;\t]|\r?\n)|^---\r?\ninsertId: /;

/** A statement may have a CR in it, so what counts is which line end most messages follow. */
function endsLinesWithCr(lines: string[]): boolean {
  const pieces = lines.map((line) => line.split('\r').map(plainText));
  // The first message may be longer than the start that we have.
  if (pieces.length === 1 && pieces.flat().length > 2) return true;
  const afterCr = pieces.flatMap((line) => line.slice(1)).filter(mayBeginMessage).length;
  return afterCr > 0 && afterCr >= pieces.filter(([first = '']) => mayBeginMessage(first)).length;
}

function plainText(line: string): string {
  const text = line.includes('\x1b') ? line.replace(COLOUR, '') : line;
  return text.endsWith('\r') ? text.slice(0, -1) : text;
}

/** Reads one file, once. What it learns of the file is whole when the reading has ended. */
export class LogFile {
  readonly name: string;
  /** Undefined while it is empty. */
  firstLine: string | undefined;
  isCutShort = false;
  hasDamagedEntries = false;
  readonly clock = new LogClock();
  private readonly writers = new Map<string, ServerLog>();

  /** `-` is standard input. */
  constructor(readonly path: string) {
    this.name = path === '-' ? 'standard input' : path;
  }

  /** Those of the servers that have shown themselves in it so far. */
  get logs(): ServerLog[] {
    return [...this.writers.values()].filter(
      ({ isServer, format, isTranslated }) => isTranslated || (isServer && format),
    );
  }

  /** Each server's oldest first, a batch at a time. */
  async *entries(): AsyncGenerator<Entry[], void> {
    const entries: Entry[] = [];
    const logOf = (source: string): ServerLog =>
      new ServerLog(this.path, copyOf(source.slice(0, NAME_CHARACTERS)), this.clock, (entry) =>
        entries.push(entry),
      );
    const unwrapper = new Unwrapper({
      take: (line, source, time) => remember(this.writers, source, logOf).addLine(line, time),
      noteDamage: () => (this.hasDamagedEntries = true),
    });
    const add = (line: string): void => unwrapper.add(plainText(line));
    const decoder = new TextDecoder();
    let partial = '';
    try {
      for await (const chunk of this.bytes()) {
        const lines = decoder.decode(chunk, { stream: true }).replaceAll(NO_BREAK_SPACE, ' ').split('\n');
        if (this.firstLine === undefined) this.checkStart(lines);
        lines[0] = partial.length < RECORD_CHARACTERS ? partial + lines[0]! : partial;
        partial = lines.pop()!;
        lines.forEach(add);
        yield entries.splice(0);
      }
    } catch (error) {
      if (error instanceof InputError) throw error;
      if (codeOf(error) !== 'Z_BUF_ERROR')
        throw new InputError(
          `cannot read ${this.name}: ${codeOf(error).startsWith('Z_') ? 'its compressed data is damaged' : reasonOf(error)}`,
        );
      this.isCutShort = true;
    }
    add(partial);
    for (const rest = unwrapper.finish(); !rest.next().done;) yield entries.splice(0);
    for (const log of this.writers.values())
      log.finish(this.isCutShort ? 'cut' : partial ? 'unended' : undefined);
    yield entries;
  }

  private async *bytes(): AsyncGenerator<Buffer> {
    const stream = this.path === '-' ? process.stdin : createReadStream(this.path);
    const chunks = (stream as AsyncIterable<Buffer>)[Symbol.asyncIterator]();
    try {
      const first = await chunks.next();
      if (first.done) return;
      const all = (async function* () {
        yield first.value;
        yield* { [Symbol.asyncIterator]: () => chunks };
      })();
      if (first.value[0] !== GZIP_FIRST_BYTE) return yield* all;
      const compressed = Readable.from(all, { objectMode: false });
      yield* pipeline(compressed, createGunzip(), () => undefined) as AsyncIterable<Buffer>;
    } finally {
      stream.destroy();
    }
  }

  private checkStart(lines: string[]): void {
    const [line = ''] = lines;
    this.firstLine = copyOf(lines.find((each) => each.trim()) ?? '');
    if (line.startsWith(SIGNATURE))
      throw new InputError(`${this.name} is a recording, which must be a regular file and not compressed`);
    if (/^(\ufffd\ufffd)?\0?[^\0]\0[^\0]\0/.test(line))
      throw new InputError(`${this.name} is not UTF-8 text; if it is UTF-16, save it as UTF-8`);
    if (endsLinesWithCr(lines))
      throw new InputError(`${this.name} ends its lines with CR alone; save it with LF or CRLF`);
    if (OTHER_EXPORT.test(`${line.slice(0, 5000)}\n${lines[1]}`))
      throw new InputError(
        `${this.name} is a log service's export as ${line.startsWith('---') ? 'YAML' : 'CSV'}; export it as JSON`,
      );
  }
}
