import { createReadStream } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { codeOf, InputError } from '../../agent/errors.js';
import { SIGNATURE } from '../recording/format.js';
import { reasonOf } from '../recording/parts.js';
import { eventOf, isAboutLocks, MAY_MATTER, type LogEvent } from './events.js';
import type { LogFormat } from './record.js';
import { STDERR } from './stderr.js';
import { CSVLOG, GREENPLUM_CSV, JSONLOG } from './structured.js';
import { timeOf } from './times.js';

/** The most particular first. */
const FORMATS = [JSONLOG, GREENPLUM_CSV, CSVLOG, STDERR];
/** The rest of a longer record is left out. */
const RECORD_CHARACTERS = 1 << 20;
/** A label in capitals that is not one of the server's English ones. */
const TRANSLATED =
  /(?:^|[\s:,"\]])(?:FEHLER|ANWEISUNG|ERREUR|INSTRUCTION|ERRORE|ISTRUZIONE|SENTENCIA|DETALLE|ERRO|COMANDO|FEL|BŁĄD|HATA|СООБЩЕНИЕ|ОШИБКА|ПОВІДОМЛЕННЯ|ПОМИЛКА|日志|错误|로그|오류|エラー)(?:\s?: {2}|,\w{5},|",)/;
/** Web consoles put these into what is copied from them. */
const NO_BREAK_SPACE = '\u00a0';
const LINES_TESTED_FOR_LANGUAGE = 20_000;

/** Reads one log, once, in bounded memory. What it learns of the log is whole when the reading has ended. */
export class LogFile {
  readonly name: string;
  format: LogFormat | undefined;
  /** NaN if it has no times. */
  from = NaN;
  until = NaN;
  isEmpty = true;
  hasWaits = false;
  hasLockMessages = false;
  isTranslated = false;
  isCutShort = false;
  readonly unknownZones = new Set<string>();
  private lines: string[] = [];
  private lastRecord: string[] = [];
  private characters = 0;
  private lineCount = 0;
  private latest = NaN;

  /** `-` is standard input. */
  constructor(readonly path: string) {
    this.name = path === '-' ? 'standard input' : path;
  }

  /** In the order of the file, a batch at a time. */
  async *events(): AsyncGenerator<LogEvent[], void> {
    const decoder = new TextDecoder();
    let partial = '';
    try {
      for await (const chunk of this.bytes()) {
        const lines = decoder.decode(chunk, { stream: true }).replaceAll(NO_BREAK_SPACE, ' ').split('\n');
        if (this.isEmpty) this.checkStart(lines[0]!);
        lines[0] = partial.length < RECORD_CHARACTERS ? partial + lines[0]! : partial;
        partial = lines.pop()!;
        const events: LogEvent[] = [];
        for (const line of lines) this.addLine(line, events);
        yield events;
      }
    } catch (error) {
      if (error instanceof InputError) throw error;
      if (codeOf(error) !== 'Z_BUF_ERROR')
        throw new InputError(
          `cannot read ${this.name}: ${codeOf(error).startsWith('Z_') ? 'its compressed data is damaged' : reasonOf(error)}`,
        );
      this.isCutShort = true;
    }
    const events: LogEvent[] = [];
    this.addLine(partial, events);
    this.endRecord(events);
    if (this.format) this.see(this.format.parse(this.lastRecord)?.time ?? '');
    yield events;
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
      const isGzip = first.value[0] === 0x1f;
      yield* isGzip
        ? (pipeline(
            Readable.from(all, { objectMode: false }),
            createGunzip(),
            () => undefined,
          ) as AsyncIterable<Buffer>)
        : all;
    } finally {
      stream.destroy();
    }
  }

  private checkStart(line: string): void {
    this.isEmpty = false;
    if (line.startsWith(SIGNATURE))
      throw new InputError(`${this.name} is a recording, which must be a regular file and not compressed`);
    if (/^(\ufffd\ufffd)?\0?[^\0]\0[^\0]\0/.test(line))
      throw new InputError(`${this.name} is not UTF-8 text; if it is UTF-16, save it as UTF-8`);
    if (/\r\d{4}-/.test(line))
      throw new InputError(`${this.name} ends its lines with CR alone; save it with LF or CRLF`);
  }

  private addLine(whole: string, events: LogEvent[]): void {
    const line = whole.endsWith('\r') ? whole.slice(0, -1) : whole;
    if (this.lineCount++ < LINES_TESTED_FOR_LANGUAGE) this.isTranslated ||= TRANSLATED.test(line);
    // A server writes plain lines until its collector has started.
    const format =
      this.format && this.format !== STDERR
        ? this.format.begins(line) && this.format
        : FORMATS.find((each) => each.begins(line));
    if (format) {
      this.endRecord(events);
      [this.format, this.lines, this.characters] = [format, [line], line.length];
    } else if (this.lines.length > 0 && this.characters < RECORD_CHARACTERS) {
      this.lines.push(line);
      this.characters += line.length + 1;
    }
  }

  private endRecord(events: LogEvent[]): void {
    const { lines, format } = this;
    if (!format) return;
    this.lastRecord = lines;
    if (!Number.isNaN(this.from) && !MAY_MATTER.test(lines[0]!)) return;
    const record = format.parse(lines);
    if (!record) return;
    this.see(record.time);
    const event = eventOf(record, this.latest);
    if (event) events.push(event);
    if (event && isAboutLocks(event)) this.hasLockMessages = true;
    else if (record.sqlState === '40P01') this.isTranslated = true;
    this.hasWaits ||= event?.kind === 'waiting' || event?.kind === 'acquired';
  }

  /** A line whose prefix ends before its time, as `%q` allows, has that of the line before. */
  private see(text: string): void {
    const time = timeOf(text, this.unknownZones);
    if (Number.isNaN(time)) return;
    this.latest = time;
    if (!(this.from <= time)) this.from = time;
    if (!(this.until >= time)) this.until = time;
  }
}
