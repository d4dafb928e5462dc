/** One name, which may have modules before it and a version after it: `Billing::InvoiceJob`, `django:2.2.1`. */
const NAME = /^(?:::)?[^/:?\\]+(?:::[^/:?\\]+)*\??(?::v?[\d.]+)?$/;
/** A name in a namespace: `admin/orders`, `shop:cart`, `database/sql`. */
const QUALIFIED_NAME = /^(?!.*:\/)[^/?][^?]*$/;
/** A program's source, and perhaps a line of it. Any other path may be a request's or an upload's. */
const SOURCE =
  /^(?:[^/.?]+|(?!.*:\/\/)[^?]*\.(?:rb|rake|ru|erb|haml|slim|jbuilder|py|[cm]?[jt]sx?|php|go|java|kt|scala|groovy|clj|cs|fs|exs?|erl|rs|c|cc|cpp|p[lm]|lua|r|sh|sql|swift|dart)(?::\d+){0,2})$/i;

/**
 * The tags that name code, among those that sqlcommenter's libraries, Rails and marginalia put in a comment, and the form of each.
 * `route` is not one: some libraries give the request's path, and nothing tells `/users/ann` from `/users/new`.
 */
const FORMS = new Map(
  Object.entries({
    ...{ application: NAME, app_name: NAME, job: NAME, action: NAME, func_name: NAME },
    ...{ framework: QUALIFIED_NAME, db_driver: QUALIFIED_NAME, controller: QUALIFIED_NAME },
    ...{ namespaced_controller: QUALIFIED_NAME, controller_with_namespace: QUALIFIED_NAME },
    ...{ file: SOURCE, line: SOURCE, source_location: SOURCE, callsite: SOURCE },
  }),
);
const MAX_COMMENT = 2000;

/** `key='value'` in sqlcommenter's form, or `key:value` in marginalia's. */
const TAG = /\s*([\w%.-]+)(?:='((?:[^'\\]|\\.)*)'|:([^,]*))\s*(?:,|$)/gy;
/** Ruby puts the method after a file and line. */
const RUBY_METHOD = /(?<=:\d+)(?::in |%3Ain(?:%20|\+)).*|(?<=%3A\d+)%3Ain(?:%20|\+).*/;
/** Names and paths. No space, quote, `@`, `=` or `*`, so no sentence, address, query string or comment. */
const CODE = /^[\w.:/#<>{}()[\]^$?+\\|-]{1,200}$/;
const LINE_OR_VERSION = /(?<=\.[a-z]{1,6})(?::\d{1,5}){1,2}$|(?<=[a-z]):v?\d{1,3}(?:\.\d{1,3}){1,3}$/i;
/** An id, a date or a key. */
const DATA = /(?<![a-z\d])\d|\d[a-z]*\d[a-z]*\d|[a-z\d]{48}/i;

function namesCode(value: string, form: RegExp): boolean {
  // Python's libraries double the percent sign for the driver.
  const text = value.replace(/%{1,2}([\da-f]{2})/gi, (_, hex: string) =>
    String.fromCharCode(parseInt(hex, 16)),
  );
  return (
    value.length <= MAX_COMMENT / 4 &&
    CODE.test(text) &&
    form.test(text) &&
    !DATA.test(text.replace(LINE_OR_VERSION, ''))
  );
}

/** The tags of a comment that name code, as they were written. A comment with anything but tags in it has none. */
export function codeTagsIn(comment: string): string[] {
  if (comment.length > MAX_COMMENT || !comment.startsWith('/*') || !comment.endsWith('*/')) return [];
  const body = comment.slice(2, -2);
  const tags = [...body.matchAll(TAG)];
  if (tags.reduce((length, [tag]) => length + tag.length, 0) < body.length) return [];
  return tags.flatMap(([, key, quoted, bare]) => {
    const value = (quoted ?? bare!.trimEnd()).replace(RUBY_METHOD, '');
    const form = FORMS.get(key!);
    if (!form || !namesCode(value, form) || value.endsWith('\\')) return [];
    // A slash before the comment's end would open another comment.
    return quoted === undefined && !value.endsWith('/') ? `${key}:${value}` : `${key}='${value}'`;
  });
}
