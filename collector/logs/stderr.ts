import type { LogFormat, LogRecord } from './record.js';

const SEVERITIES = 'LOG|ERROR|FATAL|PANIC|WARNING|NOTICE|INFO|DEBUG';
const FIELDS = { DETAIL: 'detail', CONTEXT: 'context', STATEMENT: 'statement' } as const;
/** Whatever `log_line_prefix` is, the first such label ends it. Pasting may have changed the two spaces. */
const LABEL = new RegExp(`(${SEVERITIES}|DETAIL|HINT|QUERY|CONTEXT|LOCATION|STATEMENT|BACKTRACE): {1,2}`);
const IS_SEVERITY = new RegExp(`^(${SEVERITIES})$`);
const PREFIX_CHARACTERS = 1000;
const TIME =
  /\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?(?: (?:[A-Z]{3,5}(?![a-z])|[+-]\d\d(?::?\d\d)?))?|\b\d{10}\.\d{3}\b/g;

/** The server puts a tab before each further line of a field. */
const labelIn = (line: string): RegExpExecArray | null =>
  line.startsWith('\t') ? null : LABEL.exec(line.slice(0, PREFIX_CHARACTERS));

function pidsIn(prefix: string): number[] {
  const named = /\[(\d+)\]|\b(?:pid|proc(?:ess)?)[=: ](\d+)/i.exec(prefix);
  const session = /\b[\da-f]{8}\.([\da-f]{1,6})\b/.exec(prefix);
  if (named) return [Number(named[1] ?? named[2])];
  if (session) return [parseInt(session[1]!, 16)];
  return (prefix.replace(/\d+(\.\d+){3}(\(\d+\))?/g, '').match(/\d+/g) ?? []).map(Number);
}

function recordOf(prefix: string, severity: string, text: string): LogRecord {
  // With `log_error_verbosity = verbose`.
  const [coded = '', sqlState = ''] = /^([\dA-Z]{5}): /.exec(text) ?? [];
  return {
    // The session's start may be there too, and is never the later.
    time: prefix.match(TIME)?.sort().at(-1) ?? '',
    pids: pidsIn(prefix.replace(TIME, '')),
    severity,
    sqlState,
    message: text.slice(coded.length),
    detail: '',
    context: '',
    statement: '',
    application: /\bapp(?:lication)?(?:_?name)?=(.*?)(?:[,\]]|\s+\w+=|[\s:]*$)/.exec(prefix)?.[1] ?? '',
    segment: '',
  };
}

export const STDERR: LogFormat = {
  name: 'stderr log',
  begins: (line) => IS_SEVERITY.test(labelIn(line)?.[1] ?? ''),
  parse([first, ...rest]) {
    const { index, 0: whole, 1: severity } = labelIn(first!)!;
    const record = recordOf(first!.slice(0, index), severity!, first!.slice(index + whole.length));
    let field: 'message' | (typeof FIELDS)[keyof typeof FIELDS] | undefined = 'message';
    for (const line of rest) {
      const label = labelIn(line);
      if (label) {
        field = FIELDS[label[1] as keyof typeof FIELDS];
        // A second one belongs to a message whose first line is missing.
        if (field && record[field]) break;
        if (field) record[field] = line.slice(label.index + label[0].length);
      } else if (/^\S/.test(line)) {
        // Another program wrote it. What follows could be the inside of a literal.
        field = undefined;
      } else if (field && line) record[field] += `\n${line.replace(/^\t/, '')}`;
    }
    return record;
  },
};
