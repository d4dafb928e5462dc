/** Control characters, and the marks that reorder or break a line. */
const UNSAFE = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

/** Makes any text safe for a terminal: on one line, with control characters spelled out. */
export function printable(text: string): string {
  return text
    .replace(/[ \t\n\r]+/g, (blank) => (/[^ ]/.test(blank) ? ' ' : blank))
    .replace(UNSAFE, (character) => {
      const hex = character.charCodeAt(0).toString(16);
      return hex.length <= 2 ? `\\x${hex.padStart(2, '0')}` : `\\u${hex.padStart(4, '0')}`;
    });
}

/** JSON escapes only the first 32 control characters, and it may be printed on a terminal. */
export const printableJson = (json: string): string =>
  json.replace(
    /[\x7f-\x9f\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
