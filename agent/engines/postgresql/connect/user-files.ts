import { existsSync, readFileSync, statSync } from 'node:fs';
import { InputError } from '../../../errors.js';
import { groupsOf } from '../../../patterns.js';
import { KEYWORDS, type Parameters } from './conninfo.js';

const MAX_FILE_BYTES = 10_000_000;

function readLines(path: string): string[] {
  const stat = statSync(path);
  if (!stat.isFile()) throw new InputError(`${path} is not a plain file`);
  if (stat.size > MAX_FILE_BYTES) throw new InputError(`${path} is larger than 10 MB`);
  const text = new TextDecoder().decode(readFileSync(path));
  if (text.includes('\0')) throw new InputError(`${path} is not UTF-8 text; save it as UTF-8`);
  return text.split(/\r\n?|\n/);
}

/** The parameters of a service, from the first file that defines it. */
export function readService(name: string, paths: string[]): Parameters {
  for (const path of paths.filter((candidate) => existsSync(candidate))) {
    let parameters: Parameters | undefined;
    for (const [index, line] of readLines(path)
      .map((raw) => raw.trim())
      .entries()) {
      if (line.startsWith('[')) {
        if (parameters) break;
        if (line.startsWith(`[${name}]`)) parameters = {};
      } else if (parameters && line && !line.startsWith('#')) {
        const [, keyword = '', value = ''] = /^(\w+)\s*=\s*(.*)$/.exec(line) ?? [];
        if (!KEYWORDS.has(keyword) || keyword === 'service') {
          throw new InputError(`${path}, line ${index + 1}: expected a connection keyword, "=" and a value`);
        }
        // libpq would take these as part of the value, which is never what was meant.
        if (!keyword.endsWith('password') && /\s[#;]|^(["']).*\1$/.test(value)) {
          throw new InputError(
            `${path}, line ${index + 1}: a value takes no quotes, and a comment needs its own line`,
          );
        }
        parameters[keyword] ??= value;
      }
    }
    if (parameters) return parameters;
  }
  throw new InputError(`service "${name}" is not defined in ${paths.join(' or ')}`);
}

/** The first password in a `.pgpass` file for any of `hosts`. */
export function readPassword(
  path: string,
  wanted: { hosts: string[]; port: number; database: string; user: string },
): string | undefined {
  if (!existsSync(path)) return undefined;
  if (statSync(path).mode & 0o077) {
    throw new InputError(`${path} is ignored because others can access it; run chmod 600 on it`);
  }
  const field = String.raw`((?:\\.|[^:\\])*)`;
  const entry = new RegExp(`^${Array(5).fill(field).join(':')}`);
  const unescape = (text: string): string => text.replace(/\\(.)/g, '$1');
  const accepted = [wanted.hosts, [String(wanted.port)], [wanted.database], [wanted.user]];
  for (const line of readLines(path)) {
    const fields = line.startsWith('#') ? undefined : groupsOf(5, entry, line);
    const isAccepted = (values: string[], text: string | undefined): boolean =>
      text !== undefined && (text === '*' || values.includes(unescape(text)));
    if (fields && accepted.every((values, index) => isAccepted(values, fields[index])))
      return unescape(fields[4]);
  }
  return undefined;
}
