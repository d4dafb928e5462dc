/** What log services and container runtimes put around a server's lines. Several may be around one line. */

export interface Line {
  text: string;
  /** Where one file may have several writers: the pod, container, host or instance. */
  source?: string;
  /** When the service got it, in ISO 8601. Without a zone, it is local time. */
  time?: string;
  /** The runtime splits a long line, and keeps the parts of each stream in order. */
  part?: { stream: string; isLast: boolean };
  /** The process that wrote it, if the text may be a piece of a message that the server has split for syslog. */
  syslogPid?: string;
  /** How far the further lines of the entry are indented. */
  indent?: number;
}

export interface Form {
  /** Completes "its first line is …". */
  name: string;
  /** Undefined if the line is not of this form. It is empty if the line has nothing of a server's. */
  open(line: string): Line[] | undefined;
}

const ISO = String.raw`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)`;
const MONTHS = 'Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec'.split(' ');
const YEARLESS = String.raw`(?:${MONTHS.join('|')}) {1,2}\d\d? \d\d:\d\d:\d\d(?:\.\d+)?`;
const DAY_MILLIS = 86_400_000;

/** Syslog's usual times have no year, so they are taken for the latest that are not in the future. */
function isoOf(time: string): string {
  const [month = '', day = '', clock] = time.split(/ +/);
  if (!clock) return time;
  const rest = `-${String(MONTHS.indexOf(month) + 1).padStart(2, '0')}-${day.padStart(2, '0')}T${clock}`;
  const tomorrow = new Date(Date.now() + DAY_MILLIS);
  const year = tomorrow.getUTCFullYear();
  return `${`${year}${rest}` > tomorrow.toISOString() ? year - 1 : year}${rest}`;
}

function prefix(
  name: string,
  pattern: string,
  read: (fields: string[], text: string, length: number) => Line,
): Form {
  const start = new RegExp(`^${pattern}(?: |$)`);
  return {
    name,
    open(line) {
      const [all, ...fields] = start.exec(line) ?? [];
      return all === undefined ? undefined : [read(fields, line.slice(all.length), all.length)];
    },
  };
}

/** One RDS instance writes to several streams, which are numbered. */
const instanceOf = (stream: string | undefined): string | undefined => stream?.replace(/\.\d+$/, '');

type Fields = Record<string, unknown>;
const isFields = (value: unknown): value is Fields => typeof value === 'object' && value !== null;
const fieldsOf = (value: unknown): Fields => (isFields(value) ? value : {});
const textOf = (value: unknown): string | undefined => (typeof value === 'string' ? value : undefined);
const timeAt = (millis: number): string | undefined =>
  millis < 1e14 && millis > 0 ? new Date(millis).toISOString() : undefined;

/** CloudNativePG has the columns of csvlog, under names of its own. */
const JSONLOG_NAMES = Object.entries({
  ...{ timestamp: 'log_time', user: 'user_name', dbname: 'database_name', pid: 'process_id' },
  ...{ session_id: 'session_id', line_num: 'session_line_num', session_start: 'session_start_time' },
  ...{ error_severity: 'error_severity', state_code: 'sql_state_code', message: 'message', detail: 'detail' },
  ...{ context: 'context', statement: 'query', application_name: 'application_name' },
});

/** Each reads the entries of one service, and gives no text for any other's. */
const ENVELOPES: ((entry: Fields) => Partial<Line> | undefined)[] = [
  function cloudNativePg({ record, logging_pod: pod }) {
    if (!isFields(record) || !record.error_severity) return undefined;
    const fields = Object.fromEntries(JSONLOG_NAMES.map(([name, column]) => [name, record[column]]));
    const time = textOf(record.log_time)?.replace(/^(\S+) (\S+).*/, '$1T$2');
    return { text: JSON.stringify(fields), source: textOf(pod), time };
  },
  function docker({ log, stream, time, kubernetes }) {
    const text = textOf(log);
    const { pod_name: pod, container_name: container } = fieldsOf(kubernetes);
    // A collector that adds the pod has joined the parts, and taken the line's end off.
    if (textOf(pod)) return { text, time: textOf(time), source: `${textOf(pod)}/${textOf(container)}` };
    const isLast = !time || (text?.endsWith('\n') ?? true);
    return { text, time: textOf(time), part: { stream: String(stream), isLast } };
  },
  function googleCloud({ textPayload, jsonPayload, timestamp, resource }) {
    const labels = fieldsOf(fieldsOf(resource).labels);
    const source = [labels.database_id, labels.instance_id, labels.pod_name, labels.container_name];
    return {
      text: isFields(jsonPayload) ? JSON.stringify(jsonPayload) : textOf(textPayload),
      source: source.filter(textOf).join('/'),
      time: textOf(timestamp),
    };
  },
  function cloudWatch({ message, timestamp, logStreamName }) {
    if (typeof timestamp !== 'number') return undefined;
    return { text: textOf(message), source: instanceOf(textOf(logStreamName)), time: timeAt(timestamp) };
  },
  function cloudWatchInsights({ '@message': message, '@timestamp': time, '@logStream': stream }) {
    return {
      text: isFields(message) ? JSON.stringify(message) : textOf(message),
      source: instanceOf(textOf(stream)),
      time: textOf(time)?.replace(/ (.*)/, 'T$1Z'),
    };
  },
  function journal({ MESSAGE: message, __REALTIME_TIMESTAMP: micros, ...entry }) {
    const program = entry.CONTAINER_NAME ?? entry.SYSLOG_IDENTIFIER;
    return {
      // It has a text with control characters as a list of bytes.
      text: Array.isArray(message) ? Buffer.from(message).toString() : textOf(message),
      source: [entry._HOSTNAME, program].filter(textOf).join('/'),
      time: timeAt(Number(micros) / 1000),
      syslogPid: textOf(entry.SYSLOG_PID ?? entry._PID) ?? '',
    };
  },
];

function lineOf(entry: unknown): Line | [] {
  for (const read of ENVELOPES) {
    const line = read(fieldsOf(entry));
    if (line?.text !== undefined)
      return { ...line, text: line.text.replace(/\r?\n$/, ''), time: line.time?.replace(' ', 'T') };
  }
  return [];
}

export const JSON_ENTRIES: Form = {
  name: 'JSON',
  open(line) {
    if (!/^\s*(?:\[\s*)?\{\s*"/.test(line)) return undefined;
    try {
      const value = JSON.parse(line.replace(/,\s*$/, '')) as Fields;
      // The server's own jsonlog.
      if (value.error_severity) return undefined;
      return [value.events ?? value.logEvents ?? value].flat().flatMap(lineOf);
    } catch {
      return undefined;
    }
  },
};

const ofSyslog = (
  [time = '', host, program, syslogPid = '']: string[],
  text: string,
  indent: number,
): Line => ({
  time: isoOf(time),
  source: `${host}/${program}`,
  syslogPid,
  text,
  indent,
});
/** A drain receives it with its length before it. */
const RFC_5424 = String.raw`(?:\d+ )?<\d+>1 `;

/** The most particular first. */
export const FORMS: Form[] = [
  JSON_ENTRIES,
  prefix("a line of a container runtime's file", `(${ISO}) (std(?:out|err)) ([FP])`, (fields, text) => {
    const [time, stream = '', tag] = fields;
    return { time, text, part: { stream, isLast: tag === 'F' } };
  }),
  prefix(
    "a line of Heroku's log",
    String.raw`(?:${RFC_5424})?(${ISO}) (?:\S+ )?(?:app|heroku)[[ ]([a-z][\w-]*)(?:\.(\w+))?(?:\]:?| -)(?: \[([A-Z][\w-]*)\])?`,
    // A database has its pid where a dyno has its number, and is named by its colour.
    ([time, program, pid, colour], text) =>
      program === 'postgres'
        ? { time, text, source: colour ?? program, syslogPid: pid }
        : { time, text, source: program },
  ),
  prefix(
    'a line of syslog',
    String.raw`${RFC_5424}(${ISO}) (\S+) (\S+) (\S+) \S+ (?:-|(?:\[[^\]]*\])+)`,
    ofSyslog,
  ),
  prefix(
    'a line of syslog or the journal',
    String.raw`(?:<\d+>)?(${YEARLESS}|${ISO}) ([\w.-]+) (?![A-Z]+:)([\w./@()-]+)(?:\[(\d+)\])?:`,
    ofSyslog,
  ),
  prefix(
    'a line of aws logs tail',
    String.raw`(\d{4}-\S+T[\d:.]+\+00:00) ([a-z][\w./-]*)(?= \d{4}-\d\d-\d\d )`,
    ([time, stream], text) => ({ time, source: instanceOf(stream), text }),
  ),
  prefix('a line with a time before it', `(${ISO})`, ([time], text) => ({ time, text })),
  {
    name: 'a line of syslog, without its header',
    open: (text) => (/^\[\d+-\d+\](?: |$)/.test(text) ? [{ text, syslogPid: '' }] : undefined),
  },
  prefix('a line of kubectl logs', String.raw`\[pod/([\w.-]+/[\w.-]+)\]`, ([source], text) => ({
    source,
    text,
  })),
  // One space before the bar could as well be of log_line_prefix, unless the name is a numbered container's.
  prefix(
    'a line of docker compose logs',
    String.raw`([a-zA-Z][\w.-]*)(?: {2,}|(?<=[-_]\d+) )\|`,
    ([source], text) => ({ source, text }),
  ),
];
