/** The plans in waitgraph's own reports, which people hand back to it. */
import { z } from 'zod';
import { orNothing } from '../../agent/host/proc/process.js';
import type { SourceLine } from './unwrap.js';

const JSON_REPORT = z.object({ format: z.literal(1), explain: z.string() });
const NUMBERED = /^ *(\d+) {2}/;

export const planInJsonReport = (input: string): string | undefined =>
  input.includes('"explain"')
    ? JSON_REPORT.safeParse(orNothing(() => JSON.parse(input.trim()) as unknown)).data?.explain
    : undefined;

/** The numbered lines that end a text report, with those numbers and without `why`'s marks. */
export function listedLines(lines: SourceLine[]): SourceLine[] {
  const first = lines.findIndex(({ text }) => /^ *1 {2}[A-Z]/.test(text));
  if (first < 0) return [];
  const listed: SourceLine[] = [];
  let number = 0;
  for (const { text } of lines.slice(first)) {
    const [prefix = '', printed] = NUMBERED.exec(text) ?? [];
    // A line without its number is the rest of one that mail has wrapped.
    const isNext = Number(printed) === number + 1;
    if (isNext) number++;
    else if (text.trim() === '') break;
    listed.push({ number, text: (isNext ? text.slice(prefix.length) : text.trim()).split('  ◀ ')[0]! });
  }
  return listed;
}
