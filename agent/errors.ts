/** The user gave something that cannot work. The message never repeats a password. */
export class InputError extends Error {}

export class TimeoutError extends Error {}

export function codeOf(error: unknown): string {
  return error instanceof Error && 'code' in error ? String(error.code) : '';
}

export function messageOf(error: unknown): string {
  // A host name with several addresses fails with one error for each, and no message of its own.
  if (error instanceof AggregateError && !error.message) return messageOf(error.errors[0]);
  return maskConnectionPasswords(error instanceof Error ? error.message : String(error));
}

/** Hides the password in anything shaped like a connection string, even a mistyped or cut one. */
export function maskConnectionPasswords(text: string): string {
  return text
    .replace(/(:\/+[^\s:/@]{0,128}:)\S{1,1024}@/g, '$1***@')
    .replace(/(postgres(?:ql)?:\/+[^\s:/@]{0,128}:)(?!\d+(?:[/?,'"]|$))[^\s@]+$/g, '$1***')
    .replace(/(password\s*=\s*)(?:''(?:\\.|[^'\\])+(?:''|$)|'(?:\\.|[^'\\])*(?:'|$)|[^\s'"]+)/gi, '$1***');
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
