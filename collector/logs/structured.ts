/** The formats whose fields have fixed names or places. */
import type { LogFormat, LogRecord } from './record.js';

/** Inside a field every quote is doubled, so no line of a statement can look like this. */
const CSV_START = /^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)? [^\s,"]+,[^"]*(?<=,)"(?:[^",]|",)/;
const GREENPLUM_IDS = /,p\d+,th-?\d+,/;

/** A field that is cut short runs to the end. */
function csvFields(text: string): string[] {
  const fields: string[] = [];
  for (let at = 0; at <= text.length;) {
    let end: number;
    if (text[at] === '"') {
      for (end = text.indexOf('"', at + 1); end >= 0 && text[end + 1] === '"';)
        end = text.indexOf('"', end + 2);
      if (end < 0) end = text.length;
      fields.push(text.slice(at + 1, end++).replaceAll('""', '"'));
    } else {
      for (end = at; end < text.length && text[end] !== ',' && text[end] !== '\n';) end++;
      fields.push(text.slice(at, end));
    }
    if (text[end] !== ',') break;
    at = end + 1;
  }
  return fields;
}

type Columns = Record<Exclude<keyof LogRecord, 'pids' | 'time'> | 'pid', number>;

function csvParser(columns: Columns): LogFormat['parse'] {
  return (lines) => {
    const fields = csvFields(lines.join('\n'));
    const field = (name: keyof Columns): string => fields[columns[name]] ?? '';
    if (fields.length <= columns.message) return undefined;
    return {
      time: fields[0]!,
      pids: [Number(field('pid').replace('p', ''))],
      severity: field('severity'),
      sqlState: field('sqlState'),
      message: field('message'),
      detail: field('detail'),
      context: field('context'),
      statement: field('statement'),
      application: field('application'),
      segment: field('segment').replace('seg-1', ''),
    };
  };
}

const ABSENT = -1;

export const CSVLOG: LogFormat = {
  name: 'csvlog',
  begins: (line) => CSV_START.test(line),
  parse: csvParser({
    pid: 3,
    severity: 11,
    sqlState: 12,
    message: 13,
    detail: 14,
    context: 18,
    statement: 19,
    application: 22,
    segment: ABSENT,
  }),
};

export const GREENPLUM_CSV: LogFormat = {
  name: 'Greenplum log',
  begins: (line) => CSV_START.test(line) && GREENPLUM_IDS.test(line),
  parse: csvParser({
    pid: 3,
    segment: 11,
    severity: 16,
    sqlState: 17,
    message: 18,
    detail: 19,
    context: 23,
    statement: 24,
    application: ABSENT,
  }),
};

export const JSONLOG: LogFormat = {
  name: 'jsonlog',
  begins: (line) => /^\s*\{/.test(line) && line.includes('"error_severity"'),
  parse([line]) {
    const fields = objectIn(line!);
    if (!fields) return undefined;
    const text = (name: string): string => (typeof fields[name] === 'string' ? fields[name] : '');
    return {
      time: text('timestamp'),
      pids: [Number(fields.pid)],
      severity: text('error_severity'),
      sqlState: text('state_code'),
      message: text('message'),
      detail: text('detail'),
      context: text('context'),
      statement: text('statement'),
      application: text('application_name'),
      segment: '',
    };
  },
};

/** A line that is cut short within a text is closed there. */
function objectIn(line: string): Record<string, unknown> | undefined {
  for (const ending of ['', '"}', '\\"}'])
    try {
      return JSON.parse(line + ending) as Record<string, unknown>;
    } catch {
      // The next ending may fit.
    }
  return undefined;
}
