/** Keeps what the user typed in the wrong place out of messages, which end up in logs and in the mail from cron. */
import { existsSync } from 'node:fs';
import { maskConnectionPasswords } from '../../agent/errors.js';

/** A URL up to its path, with one slash if it was taken for a file's name. It has no host if an @ may be ending a password. */
const ORIGIN = /\b([a-z][a-z\d+.-]{1,30}:\/\/?)(?:(?![^]*@)([^\s/?#]*))?/i;
const ORIGIN_WITHOUT_SCHEME = /^(?:[\w.-]+\.[a-z]{2,}(?::\d+)?|[\w.-]+:\d+)(?=[/?].)/i;

/** What may be shown of a URL. A webhook's secret is in its path or query. */
function originOf(value: string): string | undefined {
  const [, scheme, host] = ORIGIN.exec(value) ?? [];
  if (scheme) return `${scheme}${host || '***'}/`;
  const [name] = ORIGIN_WITHOUT_SCHEME.exec(value) ?? [];
  return name && !existsSync(name) ? `${name}/` : undefined;
}

function hide(message: string, value: string): string {
  const origin = originOf(value);
  if (!origin)
    return maskConnectionPasswords(value) === value
      ? message
      : message.split(value).join('(a value with a password)');
  // A message may have only a part of it: its directory, or its first characters.
  // Without a host, a web address is known by its scheme alone.
  const start = origin
    .replace(/^(https?:\/+)\*+\/$/i, '$1')
    .replace(/[^\w/]/g, '\\$&')
    .replace(/\/+/g, '[/?#]+');
  return message
    .split(value)
    .map((rest) => rest.replace(new RegExp(`${start}(?![/?#*])[^\\s'"]+`, 'gi'), () => `${origin}***`))
    .join(`${origin}***`);
}

export const withoutSecretArguments = (message: string): string =>
  process.argv
    .slice(2)
    .map((argument) => argument.replace(/^--[\w-]+=|^-\w/, ''))
    // An error that is quoted in the message has been masked already.
    .flatMap((value) => [value, maskConnectionPasswords(value)])
    // One may be the start of another.
    .sort((a, b) => b.length - a.length)
    .reduce(hide, message);

/** Commander quotes what it refuses. The name of the option or argument says enough. */
export const withoutRefusedValues = (message: string): string =>
  message
    .replace(
      /^(error: unknown option '(?:--[\w-]*(?![\w-])=?|-[^-]))(?!'(?:\n\(Did you mean .*)?\n$)[^]*'/,
      "$1***'",
    )
    .replace(
      /^(error: option '[^']*' (?:argument|value)|error: command-argument value) '[^]*' (?=is invalid|from env)/,
      '$1 ',
    );
