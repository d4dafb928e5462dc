/** The user gave something that cannot work. The message never repeats a password. */
export class InputError extends Error {}

export class TimeoutError extends Error {}

/** A server has answered, with an error. */
export class RefusedError extends Error {}

export function codeOf(error: unknown): string {
  return error instanceof Error && 'code' in error ? String(error.code) : '';
}

export function messageOf(error: unknown): string {
  // A host name with several addresses fails with one error for each, and no message of its own.
  if (error instanceof AggregateError && !error.message) return messageOf(error.errors[0]);
  return maskConnectionPasswords(error instanceof Error ? error.message : String(error));
}

/** A pattern for the words that secrets go by, alone or in a longer name. */
export const SECRET_NAME = [
  'pass(?:word|wd|phrase|code)|(?<!by|com)pass(?![a-z])|pwd|secret(?!ar)|token|credential',
  '(?:api|access|account|auth|crypt|encryption|licen[cs]e|master|pass|private|secret|signing)[ _.-]?key',
].join('|');
const ASSIGNED_SECRET = new RegExp(String.raw`((?:${SECRET_NAME})\w{0,32}\s*=)[^]*?(\n?)$`, 'i');

/**
 * For text that is not SQL, such as a message or an application's name. Hides the password in a URI, even a mistyped or
 * cut one, and everything after `password=` and the like, since where such a value ends depends on who reads it.
 */
export function maskConnectionPasswords(text: string): string {
  if (!text.includes('=') && !text.includes(':/')) return text;
  return text
    .replace(ASSIGNED_SECRET, '$1***$2')
    .replace(/(:\/+[^\s:/]{0,128}:)(?:\S{1,1024}|(?!\d+\b).{1,1024})@/g, '$1***@')
    .replace(/(:\/\/[^\s:/[]{0,128}:)(?!\d+(?:[\s/?,:;)'"]|$))[^@\n]{1,1024}$/gm, '$1***');
}

/** Stops waiting after `millis`. The work itself goes on. */
export async function within<T>(millis: number, work: Promise<T>, what: string): Promise<T> {
  if (millis === Infinity) return work;
  let timer: NodeJS.Timeout | undefined;
  const deadline = new Promise<never>((_, reject) => {
    // The extra turn lets an answer that arrived while this process was busy or suspended win.
    timer = setTimeout(
      () => setImmediate(reject, new TimeoutError(`${what} within ${millis / 1000} s`)),
      millis,
    );
  });
  try {
    return await Promise.race([work, deadline]);
  } finally {
    clearTimeout(timer);
  }
}
