import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Cursor } from './cursor.js';
import { parseMoment } from './moment.js';

export type Control =
  | { name: 'toggle' }
  | { name: 'step' | 'speed' | 'finding'; by: 1 | -1 }
  | { name: 'skip'; millis: number }
  | { name: 'go'; to: string };

const SPEEDS = [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64];
/** A search gives way to keys this often. */
const TURN_MILLIS = 20;

/** Moves a cursor as a viewer asks. */
export class Player {
  speed = 1;
  private controls = 0;

  constructor(
    readonly cursor: Cursor,
    public isPlaying: boolean,
  ) {}

  /** How long to show this look. Undefined while paused. */
  get delayMillis(): number | undefined {
    const millis = this.isPlaying ? this.cursor.millisToNext : undefined;
    return millis === undefined ? undefined : millis / this.speed;
  }

  /** Plays at least one look, and as many as take `millis` at this speed, unless judging them takes longer. */
  play(millis: number): void {
    const { cursor } = this;
    const until = cursor.verdict.takenAt + millis * this.speed;
    const deadline = performance.now() + TURN_MILLIS;
    do {
      const crossesGap = cursor.recording.followsGap(cursor.index + 1);
      if (!cursor.step() || crossesGap) break;
    } while (
      cursor.verdict.takenAt + (cursor.millisToNext ?? Infinity) <= until &&
      performance.now() < deadline
    );
    if (cursor.millisToNext === undefined) this.isPlaying = false;
  }

  /** Returns a notice, if there is something to say. A later control ends a search. */
  async control(control: Control): Promise<string | undefined> {
    const { cursor } = this;
    const { recording } = cursor;
    this.controls++;
    switch (control.name) {
      case 'toggle':
        if (!this.isPlaying && cursor.millisToNext === undefined) cursor.seek(0);
        this.isPlaying = !this.isPlaying && cursor.millisToNext !== undefined;
        return undefined;
      case 'speed':
        this.speed = SPEEDS[SPEEDS.indexOf(this.speed) + control.by] ?? this.speed;
        return undefined;
      case 'step':
        this.isPlaying = false;
        return this.moveTo(cursor.index + control.by);
      case 'skip': {
        const index = recording.lookAt(cursor.verdict.takenAt + control.millis);
        return this.moveTo(index === cursor.index ? index + Math.sign(control.millis) : index);
      }
      case 'go':
        cursor.seek(recording.lookAt(parseMoment(control.to, recording)));
        this.isPlaying = false;
        return undefined;
      case 'finding':
        this.isPlaying = false;
        return control.by > 0 ? this.nextFinding() : this.previousFinding();
    }
  }

  private moveTo(index: number): string | undefined {
    const { cursor } = this;
    if (index < 0) return 'This is the start of the recording.';
    if (index >= cursor.recording.looks) return 'This is the end of the recording.';
    cursor.seek(index);
    if (cursor.millisToNext === undefined) this.isPlaying = false;
    return undefined;
  }

  /** Quiet stretches are skipped by the recorder's marks; within marked ones, a new finding is looked for. */
  private async nextFinding(): Promise<string | undefined> {
    const { cursor, controls } = this;
    const origin = cursor.index;
    let turnEnds = performance.now() + TURN_MILLIS;
    for (;;) {
      const run = cursor.recording.marked.find(({ last }) => last > cursor.index);
      if (!run) break;
      const known = new Set(run.first > cursor.index ? [] : cursor.verdict.findings.map(({ key }) => key));
      if (run.first > cursor.index) cursor.seek(run.first);
      else cursor.step();
      if (cursor.verdict.findings.some(({ key }) => !known.has(key))) return undefined;
      if (performance.now() < turnEnds) continue;
      await nextTurn();
      if (controls !== this.controls) return undefined;
      turnEnds = performance.now() + TURN_MILLIS;
    }
    cursor.seek(origin);
    return 'There is no later finding.';
  }

  private previousFinding(): string | undefined {
    const { cursor } = this;
    const run = cursor.recording.marked.findLast(({ first }) => first < cursor.index);
    return run ? this.moveTo(run.first) : 'There is no earlier finding.';
  }
}
