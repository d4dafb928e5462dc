/** What a server process says of itself. No profile can change this, as the safety of holds rests on it. */
import type { DistributedSessions } from '../engines/postgresql/family/driver.js';
import { DISTRIBUTED_SESSIONS } from '../engines/postgresql/family/drivers.js';
import { OWN_APPLICATION } from '../observation/types.js';
import { all, any, integer, oneOf, textIs, type Expressions } from './expressions.js';
import type { Filter } from './request.js';

export const HOLD_APPLICATION = 'waitgraph hold';
const OURS = [OWN_APPLICATION, HOLD_APPLICATION];
const SESSION_SLOTS = 16384;

/** These have a client's connection too. */
const NOT_CLIENTS = ['am_walsender', 'am_ftshandler', 'am_faulthandler'];
const NORMAL_PROCESSING = 2;
/** NAMEDATALEN, less the terminator. */
const MAX_NAME_LENGTH = 63;

export const SERVER_VARIABLES = [
  ...['PostmasterPid', 'PgStartTime', 'MyProcPid', 'MyProcPort', 'MyBgworkerEntry', 'ParallelWorkerNumber'],
  ...['Mode', 'application_name', 'CritSectionCount', 'num_held_lwlocks', ...NOT_CLIENTS],
  ...DISTRIBUTED_SESSIONS.flatMap(({ sessionVariable, sliceVariable, segmentField }) => [
    sessionVariable,
    sliceVariable,
    segmentField.variable,
  ]),
];

export class ServerFacts {
  readonly isServer: boolean;
  /** Present if the binary is of an engine that has them. */
  readonly sessions: DistributedSessions | undefined;
  /** Whether some probe runs `noteSession`. */
  followsSessions = false;

  constructor(private readonly expressions: Expressions) {
    this.isServer = expressions.has('PostmasterPid');
    this.sessions = DISTRIBUTED_SESSIONS.find(
      ({ sessionVariable }) => this.isServer && expressions.has(sessionVariable),
    );
  }

  /** -1 where the program has no such variable. */
  int(variable: string | undefined): string {
    return this.isServer && variable && this.expressions.has(variable)
      ? this.expressions.value({ variable, type: 'int32' })
      : integer(-1);
  }

  session = (): string => this.int(this.sessions?.sessionVariable);
  slice = (): string => this.int(this.sessions?.sliceVariable);

  /**
   * The address of the process's application name, which the tests below expect in `$application`. A backend takes locks to log
   * in before it has that setting, so until it has started this is the name in its client's request, `offset` bytes into its Port.
   */
  application(offset: number | undefined): string {
    if (!this.isServer) return '0';
    const setting = this.pointer('application_name');
    if (offset === undefined) return setting;
    const requested = this.expressions.value({ variable: 'MyProcPort', path: [0, offset] });
    const isLoggingIn = all(
      `${this.int('Mode')} != ${NORMAL_PROCESSING}`,
      `${this.pointer('MyProcPort')} != 0`,
      `${requested} != 0`,
    );
    return `(int64)(${isLoggingIn} ? ${requested} : ${setting})`;
  }

  /** Tracing the connection that looks up names would feed on itself. */
  matches({ pids, leaders = [], sessions, applications, applicationSessions, slices }: Filter): string {
    if (!this.isServer) return '1';
    const worker = (leader: number): string =>
      textIs(this.pointer('MyBgworkerEntry'), `parallel worker for PID ${leader}`);
    return all(
      (pids ?? sessions) && any(oneOf('$pid', pids), oneOf(this.session(), sessions), ...leaders.map(worker)),
      oneOf(this.slice(), slices),
      applications
        ? any(
            this.isCalledOneOf(applications),
            this.isNoted('wanted'),
            oneOf(this.session(), applicationSessions),
          )
        : `!${this.isCalled(OWN_APPLICATION)}`,
    );
  }

  mayBeStopped(): string {
    return this.isServer ? all(this.servesClient(), `!${this.isOurs()}`) : '1';
  }

  /** A client backend or executor that has finished starting, or a parallel worker. */
  servesClient(): string {
    const { has, value } = this.expressions;
    const isClient = all(
      `${this.pointer('MyProcPort')} != 0`,
      ...NOT_CLIENTS.filter(has).map((variable) => `${value({ variable, type: 'uint8' })} == 0`),
    );
    const isWorker = all(
      `${this.pointer('MyBgworkerEntry')} != 0`,
      `${this.int('ParallelWorkerNumber')} >= 0`,
    );
    return all('$pid > 0', `${this.int('Mode')} == ${NORMAL_PROCESSING}`, any(isClient, isWorker));
  }

  isOurs(): string {
    return any(this.isCalledOneOf(OURS), this.isNoted('ours'));
  }

  /** Session ids only grow, so they share a fixed number of slots. */
  noteSession({ applications = [] }: Filter): string[] {
    const session = this.session();
    return Object.entries({ wanted: applications, ours: OURS }).map(
      ([map, names]) =>
        `@${map}[${session} & ${SESSION_SLOTS - 1}] = ${this.isCalledOneOf(names)} ? ${session} + 2 : 0;`,
    );
  }

  private isNoted(map: string): string | false {
    const session = this.session();
    return this.followsSessions && `@${map}[${session} & ${SESSION_SLOTS - 1}] == ${session} + 2`;
  }

  private isCalledOneOf(names: string[]): string {
    return any(...names.map((name) => this.isCalled(name)));
  }

  private pointer(variable: string): string {
    return this.expressions.value({ variable });
  }

  private isCalled(name: string): string {
    return `(${textIs('$application', name, MAX_NAME_LENGTH)})`;
  }
}
