/** The stage before the parsers. It hands on each writer's lines as the server wrote them, and the oldest first. */
import { largestGroups } from '../../../agent/collections.js';
import { InputError } from '../../../agent/errors.js';
import { beginsMessage } from '../formats.js';
import { hasTranslatedLabel } from '../language.js';
import { copyOf } from '../statements.js';
import { FORMS, JSON_ENTRIES, type Form, type Line } from './forms.js';
import { IndentedJson } from './indented-json.js';
import { OldestFirst } from './order.js';
import { Pieces } from './pieces.js';

/** The first message alone could be a torn line, or a title. */
const SAMPLE = { messages: 3, characters: 1 << 18 };
const MOST = { layers: 5, sources: 10_000, characters: 1 << 20 };

interface Reader {
  /** `source` is empty if no wrapper names the writer. */
  take(text: string, source: string, time: string | undefined): void;
  /** An entry of JSON could not be read. */
  noteDamage(): void;
}

export const formOf = (line: string): Form | undefined => FORMS.find((form) => form.open(line));

/** What is inside a wrapper may be split, or wrapped again, so a sign is enough. The next layer will tell. */
const hasSignOfMessage = (line: string): boolean =>
  /LOG\b|ERROR|FATAL|PANIC|WARNING|error_severity/.test(line) || hasTranslatedLabel(line);

const beginsMessageIn = (form: Form | undefined, line: string): boolean =>
  form ? hasSignOfMessage(line) : beginsMessage(line);

export const mayBeginMessage = (line: string): boolean => beginsMessageIn(formOf(line), line);

/** The first messages settle the form for good, since a later line that looks like another may be inside a statement. */
export class Unwrapper {
  private layer: Layer | 'none' | undefined;
  private json = new IndentedJson();
  private readonly sample: Line[] = [];
  private characters = 0;
  private readonly votes: (Form | undefined)[] = [];

  constructor(
    private readonly reader: Reader,
    private readonly source = '',
    private readonly layers = 0,
  ) {}

  add(line: string, time?: string): void {
    const { layer } = this;
    if (layer === 'none') return this.reader.take(line, this.source, time);
    const text = !layer || layer.form === JSON_ENTRIES ? this.json.pass(line) : line;
    if (layer) return text === undefined ? undefined : layer.add(text, time);
    if (text !== undefined) this.vote(text);
    this.sample.push({ text: copyOf(line), time });
    this.characters += line.length + 1;
    const isFull = this.characters > SAMPLE.characters;
    if (this.votes.length >= (isFull ? 1 : SAMPLE.messages)) this.settle();
    // The lines before the first message belong to it if the newest come first.
    else if (isFull)
      for (const old of this.sample.splice(0, Math.ceil(this.sample.length / 2)))
        this.characters -= old.text.length + 1;
  }

  /** Pauses now and then while it hands on what it had kept. */
  *finish(): Generator<void> {
    if (!this.layer && this.votes.length > 0) this.settle();
    if (this.layer instanceof Layer) yield* this.layer.finish();
  }

  private vote(line: string): void {
    const form = this.layers < MOST.layers ? formOf(line) : undefined;
    if (beginsMessageIn(form, line)) this.votes.push(form);
  }

  private settle(): void {
    const [form] = largestGroups(this.votes.reverse(), (vote) => vote)[0] ?? [];
    const inner = (source: string): Unwrapper =>
      new Unwrapper(this.reader, [this.source, source].filter(Boolean).join('/'), this.layers + 1);
    this.layer = form ? new Layer(form, inner, this.reader) : 'none';
    this.json = new IndentedJson();
    for (const { text, time } of this.sample.splice(0)) this.add(text, time);
  }
}

/** Takes one form off, and sorts what was inside by its writer. */
class Layer {
  private readonly writers = new Map<string, Unwrapper>();
  private readonly pieces = new Pieces((line) => this.handOn(line));
  private readonly order = new OldestFirst((line) => this.pieces.add(line));
  /** Its further lines may follow without the wrapper. */
  private last: Line | undefined;

  constructor(
    readonly form: Form,
    private readonly unwrapperFor: (source: string) => Unwrapper,
    private readonly reader: Reader,
  ) {}

  add(text: string, time: string | undefined): void {
    const { form, last } = this;
    const inside = form.open(text);
    for (const line of inside ?? []) {
      if (this.last) this.order.add(this.last);
      this.last = line;
      line.time ??= time;
    }
    if (!inside && form === JSON_ENTRIES && /^\s*\{"/.test(text)) this.reader.noteDamage();
    if (inside || !last || last.text.length > MOST.characters || form === JSON_ENTRIES) return;
    // It is of another program, or the service's own.
    if (!/^\s/.test(text) && (last.syslogPid !== undefined || formOf(text))) return;
    const indent = text.search(/[^ ]|$/);
    if (text) last.text += `\n${text.slice(Math.min(indent, last.indent ?? 0))}`;
  }

  *finish(): Generator<void> {
    if (this.last) this.order.add(this.last);
    yield* this.order.finish();
    this.pieces.finish();
    for (const writer of this.writers.values()) yield* writer.finish();
  }

  private handOn({ text, source = '', time }: Line): void {
    let writer = this.writers.get(source);
    if (!writer) this.writers.set(source, (writer = this.unwrapperFor(source)));
    if (this.writers.size > MOST.sources)
      throw new InputError(
        `a log has the lines of more than ${MOST.sources} programs; keep the servers' own`,
      );
    for (const line of text.split(/\r?\n/)) writer.add(line, time);
  }
}
