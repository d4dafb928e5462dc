import { readFileSync, writeFileSync } from 'node:fs';
import { assembleReport } from '../../dist/collector/report/assemble.js';
import { queryShower } from '../../dist/collector/text/redact.js';
import { postMortemJson } from '../../dist/tui/reports/post-mortem-json.js';
import { temporaryFile } from './recordings.js';

export const storedLog = (name, encoding = 'utf8') =>
  readFileSync(new URL(`../logs/${name}`, import.meta.url), encoding);

export function saved(content, name = 'server.log') {
  const path = temporaryFile(name);
  writeFileSync(path, content);
  return path;
}

/** The JSON report on logs with these contents. */
export async function reportOn(contents, keepLiterals = false) {
  const paths = [contents].flat().map((content) => saved(content));
  return JSON.parse(
    postMortemJson(await assembleReport([], paths, { showQuery: queryShower(keepLiterals) })),
  );
}

export const countsOf = ({ totals }) =>
  Object.fromEntries(totals.map(({ kind, incidents }) => [kind, incidents]));
