import { readFileSync } from 'node:fs';
import type { Look } from '../agent/observation.js';
import { Judge, type Verdict } from '../collector/judge.js';

/** Two looks that the agent took at a real server, staged as the sample of the same name. */
export const captureFile = (name: string): URL =>
  new URL(`../../samples/captures/${name}.json`, import.meta.url);

export const readCapture = (name: string): Look[] =>
  JSON.parse(readFileSync(captureFile(name), 'utf8')) as Look[];

export function judgeLooks(looks: Look[], stuckAfterMillis?: number): Verdict {
  const judge = new Judge(stuckAfterMillis);
  return looks.map((look) => judge.next(look)).at(-1)!;
}
