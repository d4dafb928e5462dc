import { statSync } from 'node:fs';
import type { LogEvent } from './events.js';
import { LogFile } from './log-file.js';

/** Two files of one server, in two formats, give a message times that differ by less than this. */
const SAME_MILLIS = 1500;

export const canBeReadTwice = ({ path }: LogFile): boolean =>
  path !== '-' && (statSync(path, { throwIfNoEntry: false })?.isFile() ?? false);

interface Source {
  batches: AsyncGenerator<LogEvent[], void>;
  /** The next is the last. */
  waiting: LogEvent[];
  /** Nothing that is still to come from it is earlier. */
  time: number;
}

async function startOf(file: LogFile): Promise<number> {
  if (!canBeReadTwice(file)) return -Infinity;
  const probe = new LogFile(file.path);
  for await (const batch of probe.events()) if (batch.length > 0 || !Number.isNaN(probe.from)) break;
  return Number.isNaN(probe.from) ? -Infinity : probe.from;
}

const identityOf = (event: LogEvent): string =>
  event.kind === 'restart'
    ? event.kind
    : `${event.segment} ${event.kind} ${event.kind === 'failed' ? `${event.failure} ${event.pids.join()}` : `${event.pid} ${event.waitedMillis}`}`;

/** Hands on the events of all the files in order of time, and each only once. A file is open only while its time has come. */
export async function readInOrder(files: LogFile[], take: (event: LogEvent) => void): Promise<void> {
  const sources: Source[] = [];
  for (const file of files)
    sources.push({ batches: file.events(), waiting: [], time: files.length > 1 ? await startOf(file) : 0 });
  const recent = new Map<string, { source: Source; time: number }>();
  const isRepeat = (event: LogEvent, source: Source): boolean => {
    for (const [key, { time }] of recent) {
      if (Math.abs(event.time - time) <= SAME_MILLIS) break;
      recent.delete(key);
    }
    const key = identityOf(event);
    if ((recent.get(key)?.source ?? source) !== source) return true;
    recent.delete(key);
    recent.set(key, { source, time: event.time });
    return false;
  };
  while (sources.length > 0) {
    const [source, next] = sources.sort((a, b) => a.time - b.time || 0) as [Source, Source?];
    if (source.waiting.length === 0) {
      const { done, value } = await source.batches.next();
      if (done) sources.shift();
      else source.waiting = value.reverse();
    }
    for (let event; (event = source.waiting.at(-1)); source.waiting.pop()) {
      if (!Number.isNaN(event.time)) source.time = event.time;
      if (next && source.time > next.time) break;
      if (files.length === 1 || !isRepeat(event, source)) take(event);
    }
  }
}
