import { messageOf } from '../../agent/errors.js';
import { Recorder } from '../../collector/recording/recorder.js';
import { Writer } from '../../collector/recording/writer.js';
import { duration } from '../../collector/text/words.js';
import type { Update } from '../../collector/tracker/tracker.js';
import type { Subscriber } from '../../collector/watch/loop.js';
import { warn } from '../io/process.js';

export interface RecordingOptions {
  output: string;
  append?: boolean;
  overwrite?: boolean;
  onStuck?: boolean;
  around?: number;
  maxSize: number;
  maxAge: number;
  keepLiterals?: boolean;
}

const AROUND_MILLIS = 120_000;
const RETRY_MILLIS = 60_000;

export function startRecorder(options: RecordingOptions): Recorder {
  const { output, keepLiterals } = options;
  const writer = new Writer(output, {
    existing: options.append ? 'append' : options.overwrite ? 'overwrite' : undefined,
    maxBytes: options.maxSize,
    maxAgeMillis: options.maxAge,
  });
  const aroundMillis = options.onStuck ? (options.around ?? AROUND_MILLIS) : undefined;
  warn(
    `recording to ${output}${aroundMillis ? `, ${duration(aroundMillis)} either side of anything stuck` : ''}`,
  );
  return new Recorder(writer, { keepLiterals, aroundMillis });
}

/** A recording that must not end the watch when its disk is full. It tries again every minute. */
export class SideRecording implements Subscriber {
  trouble: string | undefined;
  private recorder: Recorder | undefined;
  private failedAt = 0;

  constructor(private readonly options: RecordingOptions) {
    this.recorder = startRecorder(options);
  }

  add({ look, verdict }: Update): void {
    if (!this.recorder && performance.now() - this.failedAt < RETRY_MILLIS) return;
    try {
      this.recorder ??= startRecorder({ ...this.options, append: true });
      this.recorder.add(look, verdict);
      this.trouble = undefined;
    } catch (error) {
      this.close();
      this.trouble = `the recording has stopped, and the watch goes on: ${messageOf(error)}`;
      this.failedAt = performance.now();
    }
  }

  close(): void {
    try {
      this.recorder?.close();
    } catch (error) {
      warn(messageOf(error));
    }
    this.recorder = undefined;
  }
}
