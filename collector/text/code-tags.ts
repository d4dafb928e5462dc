/** The tags that name code, among those that sqlcommenter's libraries, Rails and marginalia put in a comment. */
const CODE_KEYS = new Set([
  ...['application', 'app_name', 'framework', 'db_driver', 'route', 'job'],
  ...['controller', 'namespaced_controller', 'controller_with_namespace', 'action'],
  ...['file', 'line', 'source_location', 'callsite', 'func_name'],
]);
const MAX_COMMENT = 2000;

/** `key='value'` in sqlcommenter's form, or `key:value` in marginalia's. */
const TAG = /\s*([\w%.-]+)(?:='((?:[^'\\]|\\.)*)'|:([^,]*))\s*(?:,|$)/gy;
/** Ruby puts the method after a file and line. */
const RUBY_METHOD = /(?<=:\d+)(?::in |%3Ain(?:%20|\+)).*|(?<=%3A\d+)%3Ain(?:%20|\+).*/;
/** Names, paths and routes' patterns. No space, quote, `@`, `=` or `*`, so no sentence, address, query string or comment. */
const CODE = /^[\w.:/#<>{}()[\]^$?+\\|-]{1,200}$/;
const LINE_OR_VERSION = /(?<=\.[a-z]{1,6})(?::\d{1,5}){1,2}$|(?<=[a-z]):v?\d{1,3}(?:\.\d{1,3}){1,3}$/i;
/** Some libraries give the request's path as its route. This is an id, a date or a key in one. */
const DATA = /(?<![a-z\d])\d|\d[a-z]*\d[a-z]*\d|[a-z\d]{48}/i;

function namesCode(value: string): boolean {
  // Python's libraries double the percent sign for the driver.
  const text = value.replace(/%{1,2}([\da-f]{2})/gi, (_, hex: string) =>
    String.fromCharCode(parseInt(hex, 16)),
  );
  return value.length <= MAX_COMMENT / 4 && CODE.test(text) && !DATA.test(text.replace(LINE_OR_VERSION, ''));
}

/** The tags of a comment that name code, as they were written. A comment with anything but tags in it has none. */
export function codeTagsIn(comment: string): string[] {
  if (comment.length > MAX_COMMENT || !comment.startsWith('/*') || !comment.endsWith('*/')) return [];
  const body = comment.slice(2, -2);
  const tags = [...body.matchAll(TAG)];
  if (tags.reduce((length, [tag]) => length + tag.length, 0) < body.length) return [];
  return tags.flatMap(([, key, quoted, bare]) => {
    const value = (quoted ?? bare!.trimEnd()).replace(RUBY_METHOD, '');
    if (!CODE_KEYS.has(key!) || !namesCode(value) || value.endsWith('\\')) return [];
    // A slash before the comment's end would open another comment.
    return quoted === undefined && !value.endsWith('/') ? `${key}:${value}` : `${key}='${value}'`;
  });
}
