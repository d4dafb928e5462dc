const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PART = /(\d+(?:\.\d+)?)(ms|s|m|h|d)/g;

/** Reads `500ms`, `30s` or `1m30s`. Undefined for anything else. */
export function millisIn(text: string): number | undefined {
  if (text === '0') return 0;
  if (text === '' || text.length > 40 || text.replace(PART, '') !== '') return undefined;
  return [...text.matchAll(PART)].reduce((sum, [, amount, unit]) => sum + Number(amount) * UNITS[unit!]!, 0);
}
