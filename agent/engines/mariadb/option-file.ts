/** Reads an option file as the `mariadb` client does. */
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { InputError, codeOf } from '../../errors.js';

export type Options = Map<string, string>;

const CLIENT_GROUPS = ['client', 'client-server', 'client-mariadb'];
const DEEPEST_INCLUDE = 10;
const WORLD_WRITABLE = 0o002;
const ESCAPES: Record<string, string> = { n: '\n', t: '\t', r: '\r', b: '\b', s: ' ' };

/** `skip-ssl` is `ssl=0`, and a name may have `_` for `-`. */
export function setOption(options: Options, given: string, value: string | undefined): void {
  const [, prefix, name = ''] = /^(?:loose-)?(?:(skip|disable|enable)-)?(.*)/s.exec(
    given.replaceAll('_', '-'),
  )!;
  // By itself, `password` asks the client for a prompt.
  if (name === 'password' && value === undefined) return;
  options.set(name, prefix && prefix !== 'enable' ? '0' : (value ?? '1'));
}

/** The options for every client, the later over the earlier. Empty if there is no such file. */
export function readOptionFile(path: string, options: Options = new Map(), depth = 0): Options {
  let isForClients = false;
  for (const line of linesOf(path)) {
    const [, directive, included = ''] = /^!(include|includedir)\s+(.*)/.exec(line) ?? [];
    if (directive) {
      const paths = directive === 'include' ? [included] : optionFilesIn(included);
      if (depth < DEEPEST_INCLUDE) for (const each of paths) readOptionFile(each, options, depth + 1);
    } else if (line.startsWith('[')) {
      isForClients = CLIENT_GROUPS.includes(line.slice(1).split(']')[0]!.trim().toLowerCase());
    } else if (isForClients && /^[^#;]/.test(line)) {
      const [, name = '', value] = /^([^=]*)(?:=(.*))?/s.exec(withoutComment(line))!;
      setOption(options, name.trim(), value && unquoted(value.trim()));
    }
  }
  return options;
}

function linesOf(path: string): string[] {
  try {
    // The client ignores a file that anyone could have changed.
    if (statSync(path).mode & WORLD_WRITABLE) return [];
    return readFileSync(path, 'utf8')
      .split('\n')
      .map((line) => line.trim());
  } catch (error) {
    if (/^(ENOENT|ENOTDIR|EACCES)$/.test(codeOf(error))) return [];
    throw new InputError(`cannot read ${path} (${codeOf(error)})`);
  }
}

const optionFilesIn = (directory: string): string[] =>
  (statSync(directory, { throwIfNoEntry: false })?.isDirectory() ? readdirSync(directory) : [])
    .filter((name) => name.endsWith('.cnf'))
    .sort()
    .map((name) => join(directory, name));

const withoutComment = (line: string): string =>
  /^(?:[^#'"]|'(?:[^'\\]|\\.)*(?:'|\\?$)|"(?:[^"\\]|\\.)*(?:"|\\?$))*/s.exec(line)![0];

const unquoted = (value: string): string =>
  value
    .replace(/^(['"])(.*)\1$/s, '$2')
    .replace(/\\([ntrbs'"\\])/g, (_, character: string) => ESCAPES[character] ?? character);
