import { largest } from '../../agent/collections.js';
import type { TraceFile } from '../../agent/engines/trace-file.js';
import { readTraceFile } from '../../agent/engines/trace-files.js';
import type { Look } from '../../agent/observation/types.js';
import { LookRedactor } from '../text/redact.js';
import type { Entry, PastLooks, Run } from './source.js';

const membersOf = ({ instances }: Look): { blockers: string[]; waitedMillis?: number }[] =>
  instances.flatMap(({ trace }) => trace?.members.filter(({ blockers }) => blockers.length > 0) ?? []);

/** The looks of an engine's trace file. Each stands alone, and has its literals only if they were asked for. */
export class TracedLooks implements PastLooks {
  readonly format: string;
  readonly parts: { path: string }[];
  readonly looks: number;
  /** When its oldest wait began. */
  readonly startedAt: number;
  readonly endedAt: number;
  readonly warnings: string[];
  readonly marked: Run[];
  private readonly all: Look[];
  private readonly redactor: LookRedactor;

  /** Undefined if the file is no engine's trace. */
  static open(path: string, keepLiterals = false): TracedLooks | undefined {
    const file = readTraceFile(path);
    return file && new TracedLooks(path, file, keepLiterals);
  }

  private constructor(
    readonly path: string,
    { format, looks, warnings }: TraceFile,
    keepLiterals: boolean,
  ) {
    [this.format, this.all, this.warnings, this.parts] = [format, looks, warnings, [{ path }]];
    this.looks = looks.length;
    this.endedAt = looks.at(-1)!.takenAt;
    const ageOf = (look: Look): number =>
      this.endedAt - look.takenAt + largest(membersOf(look).map(({ waitedMillis = 0 }) => waitedMillis));
    this.startedAt = this.endedAt - largest(looks.map(ageOf));
    this.marked = looks.flatMap((look, index) =>
      membersOf(look).length > 0 ? { first: index, last: index } : [],
    );
    this.redactor = new LookRedactor(keepLiterals);
  }

  followsGap = (): boolean => true;
  affordableLooks = (): number => 1;

  lookAt(time: number): number {
    return Math.max(
      0,
      this.all.findLastIndex(({ takenAt }) => takenAt <= time),
    );
  }

  *entries(from = 0): Generator<Entry, undefined> {
    for (let index = from, look; (look = this.all[index]); index++)
      yield { kind: 'look', index, look: this.redactor.redact(look), followsGap: true };
  }
}
