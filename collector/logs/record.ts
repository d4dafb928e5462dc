/** One message of a server, with the fields that belong to it. */
export interface LogRecord {
  /** As the log has it. Empty if it has none. */
  time: string;
  /** The process may be any of these: a line's prefix does not say which of its numbers is the pid. */
  pids: number[];
  severity: string;
  sqlState: string;
  message: string;
  detail: string;
  context: string;
  statement: string;
  application: string;
  /** A Greenplum segment, such as `seg0`. Empty on a coordinator and on PostgreSQL. */
  segment: string;
}

/** Finds the records in the lines of one format. */
export interface LogFormat {
  name: string;
  /** Whether the line begins a record. */
  begins(line: string): boolean;
  /** Takes the lines of one record, which may be cut short. */
  parse(lines: string[]): LogRecord | undefined;
}
