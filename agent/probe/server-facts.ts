/** What a server process says of itself. No profile can change this, as the safety of holds rests on it. */
import { all, any, integer, oneOf, textIs, type Expressions } from './expressions.js';
import type { Filter } from './request.js';

export const OWN_APPLICATION = 'waitgraph';
export const HOLD_APPLICATION = 'waitgraph hold';

/** These have a client's connection too. */
const NOT_CLIENTS = ['am_walsender', 'am_ftshandler', 'am_faulthandler'];
const NORMAL_PROCESSING = 2;
/** NAMEDATALEN, less the terminator. */
const MAX_NAME_LENGTH = 63;

export const SERVER_VARIABLES = [
  ...['PostmasterPid', 'PgStartTime', 'MyProcPid', 'MyProcPort', 'MyBgworkerEntry', 'ParallelWorkerNumber'],
  ...['Mode', 'application_name', 'gp_session_id', 'currentSliceId', ...NOT_CLIENTS],
];

export class ServerFacts {
  readonly isServer: boolean;

  constructor(private readonly expressions: Expressions) {
    this.isServer = expressions.has('PostmasterPid');
  }

  /** -1 where the program has no such variable. */
  int(variable: string): string {
    return this.isServer && this.expressions.has(variable)
      ? this.expressions.value({ variable, type: 'int32' })
      : integer(-1);
  }

  /** Tracing the connection that looks up names would feed on itself. */
  matches({ pids, leaders = [], sessions, applications, slices }: Filter): string {
    if (!this.isServer) return '1';
    const worker = (leader: number): string =>
      textIs(this.pointer('MyBgworkerEntry'), `parallel worker for PID ${leader}`);
    return all(
      (pids ?? sessions) &&
        any(oneOf('$pid', pids), oneOf(this.int('gp_session_id'), sessions), ...leaders.map(worker)),
      oneOf(this.int('currentSliceId'), slices),
      applications
        ? any(...applications.map((name) => this.isCalled(name)))
        : `!${this.isCalled(OWN_APPLICATION)}`,
    );
  }

  /** A client backend or executor that has finished starting, or a parallel worker; and none of ours. */
  mayBeStopped(): string {
    if (!this.isServer) return '1';
    const { has, value } = this.expressions;
    const isClient = all(
      `${this.pointer('MyProcPort')} != 0`,
      ...NOT_CLIENTS.filter(has).map((variable) => `${value({ variable, type: 'uint8' })} == 0`),
    );
    const isWorker = all(
      `${this.pointer('MyBgworkerEntry')} != 0`,
      `${this.int('ParallelWorkerNumber')} >= 0`,
    );
    return all(
      '$pid > 0',
      `${this.int('Mode')} == ${NORMAL_PROCESSING}`,
      any(isClient, isWorker),
      ...[OWN_APPLICATION, HOLD_APPLICATION].map((name) => `!${this.isCalled(name)}`),
    );
  }

  private pointer(variable: string): string {
    return this.expressions.value({ variable });
  }

  private isCalled(name: string): string {
    return `(${textIs(this.pointer('application_name'), name.slice(0, MAX_NAME_LENGTH))})`;
  }
}
