import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { KEYWORDS, parseConninfo } from '../../agent/engines/postgresql/connect/conninfo.js';
import { maskConnectionPasswords } from '../../agent/errors.js';

/** The tables of a live server, with no rows. pg_dump only reads, and gives up if a table is locked. */
export async function dumpSchema(
  programs: string,
  server: string,
  maxBytes: number,
  signal?: AbortSignal,
): Promise<string> {
  // An argument would show the password in ps.
  const given = Object.entries(parseConninfo(server)).flatMap(([keyword, value]) => {
    const variable = KEYWORDS.get(keyword);
    return variable ? [[variable, value] as const] : [];
  });
  const flags = ['--schema-only', '--no-password', '--lock-wait-timeout=2s', '--encoding=UTF8'];
  const left = [
    'owner',
    'privileges',
    'tablespaces',
    'publications',
    'subscriptions',
    'comments',
    'security-labels',
  ];
  try {
    const { stdout } = await promisify(execFile)(
      join(programs, 'pg_dump'),
      [...flags, ...left.map((part) => `--no-${part}`)],
      { env: { ...process.env, ...Object.fromEntries(given) }, maxBuffer: maxBytes, signal },
    );
    return stdout;
  } catch (error) {
    const { stderr, message } = error as Error & { stderr?: string };
    throw new Error(
      `cannot read the schema: ${maskConnectionPasswords((stderr || message).trim().replace(/\s*\n\s*/g, ' '))}`,
      { cause: error },
    );
  }
}
