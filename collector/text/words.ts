const LISTED = 3;

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : noun.endsWith('s') ? 'es' : 's'}`;
}

/** "a, b, c and 7 more". */
export function listOf(items: string[], limit = LISTED): string {
  const shown = items.length > limit + 1 ? [...items.slice(0, limit), `${items.length - limit} more`] : items;
  return shown.length > 1 ? `${shown.slice(0, -1).join(', ')} and ${shown.at(-1)}` : (shown[0] ?? '');
}

export const capitalised = (text: string): string =>
  /^(pid|seg)\b|^seg\d/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);

export function bytesText(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Math.round(bytes / 1024 ** power)} ${['bytes', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

export function duration(millis: number): string {
  const seconds = Math.floor(millis / 1000);
  const pair = (large: number, largeUnit: string, small: number, smallUnit: string): string =>
    `${Math.floor(large)}${largeUnit}${Math.floor(small) > 0 ? `${Math.floor(small)}${smallUnit}` : ''}`;
  if (seconds < 1) return `${Math.max(0, Math.floor(millis))}ms`;
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return pair(seconds / 60, 'm', seconds % 60, 's');
  if (seconds < 86400) return pair(seconds / 3600, 'h', (seconds % 3600) / 60, 'm');
  return pair(seconds / 86400, 'd', (seconds % 86400) / 3600, 'h');
}

/** With a space before it. An engine that counts for the whole server gives an empty name, and then this is empty. */
export const inDatabases = (names: string[]): string =>
  names.some(Boolean) ? ` in database ${listOf(names.filter(Boolean))}` : '';
