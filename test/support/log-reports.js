import { readFileSync, writeFileSync } from 'node:fs';
import { temporaryFile } from './recordings.js';
import { reportShowing } from './reports.js';

export const storedLog = (name, encoding = 'utf8') =>
  readFileSync(new URL(`../logs/${name}`, import.meta.url), encoding);

export function saved(content, name = 'server.log') {
  const path = temporaryFile(name);
  writeFileSync(path, content);
  return path;
}

/** The JSON report on logs with these contents. */
export const reportOnLogs = (contents, keepLiterals = false) =>
  reportShowing(
    keepLiterals,
    [contents].flat().map((content) => saved(content)),
  );

export const countsOf = ({ totals }) =>
  Object.fromEntries(totals.map(({ kind, incidents }) => [kind, incidents]));
