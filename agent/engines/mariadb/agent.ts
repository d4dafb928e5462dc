import { setTimeout as sleep } from 'node:timers/promises';
import type { Agent, PlanSettings, SignalAction, SignalRights } from '../../agent.js';
import { Link } from '../../connect/link.js';
import { RefusalPause } from '../../connect/refusal-pause.js';
import { codeOf, InputError, messageOf, RefusedError, TimeoutError } from '../../errors.js';
import { addHolds } from '../../host/held-backends.js';
import type { Hosts } from '../../host/hosts.js';
import {
  bareInstance,
  type Backend,
  type BlindSpot,
  type Engine,
  type Instance,
  type Lock,
  type PlanReading,
} from '../../observation/types.js';
import { Backends } from './backends.js';
import { readInnodbLocks } from './innodb-locks.js';
import { killStatements } from './kill.js';
import { readKillRights } from './kill-rights.js';
import { MetadataLocks } from './metadata-locks.js';
import { howToListHolders } from './plugin.js';
import { isRefusal, openSession, select, serverOf, UNKNOWN_VERSION, type Session } from './session.js';
import { TableKeepers } from './table-keepers.js';
import { resolveTarget } from './target.js';
import type { Target } from './target-schema.js';
import { markAsMonitor, readThreads } from './threads.js';
import { afterCacheRests, MOST_ROW_WAITERS, readStatusAndInnodb, type Views } from './views.js';

/** Beside more waiters than this, InnoDB's tables are costly, so looks are spaced to take only this share of the time. */
const PACING = { waiters: 100, share: 0.1, mostMillis: 15_000 };

const FROZEN_COPY: BlindSpot = {
  what: "InnoDB's transactions and row locks cannot be seen, since it refreshes them only when nobody has read them for 100 ms",
  fix: 'stop the program that keeps reading INNODB_TRX, INNODB_LOCKS or sys.innodb_lock_waits, or slow it down',
  lacks: 'activity',
};
const TOO_MANY_WAITERS: BlindSpot = {
  what: `more than ${MOST_ROW_WAITERS} sessions wait for rows. To read InnoDB's lock tables now could stop all its locking for seconds, so their holder is not known`,
  fix: 'in SHOW ENGINE INNODB STATUS, look for the oldest transaction that has row locks and is not in LOCK WAIT',
  lacks: 'activity',
};

function blindSpotsOf(
  { innodb, status, rowWaiters }: Views,
  areListed: boolean,
  metadata: Lock[],
): BlindSpot[] {
  const spots: (BlindSpot | false)[] = [
    !innodb && (rowWaiters > MOST_ROW_WAITERS ? TOO_MANY_WAITERS : FROZEN_COPY),
    (status.get('WSREP_CLUSTER_SIZE') ?? 0) > 0 && {
      what: "Galera's flow control and certification are not read, so a wait for the cluster does not show",
      fix: 'check wsrep_flow_control_paused and wsrep_local_state_comment on each node',
    },
    !areListed && {
      what: 'the server does not say who holds a metadata lock, so that is inferred',
      fix: howToListHolders(metadata),
      lacks: 'holders',
      minor: true,
    },
  ];
  return spots.filter((spot) => spot !== false);
}

/** Refusals of who we are or what we asked for, as opposed to a server that is sick. */
const isRejection = (error: unknown): boolean =>
  error instanceof InputError ||
  /DENIED|AUTH|PASSWORD|HOST_|ACCOUNT|SECURE|CERT|SSL|TLS|SIGNATURE/.test(codeOf(error));

function fixFor(error: unknown, { user }: Target): string {
  if (codeOf(error) === 'ER_SPECIFIC_ACCESS_DENIED_ERROR')
    return `GRANT PROCESS ON *.* to the account of ${user}`;
  if (/CON_COUNT|TOO_MANY_USER|USER_LIMIT/.test(codeOf(error)))
    return 'free a connection, or connect with CONNECTION ADMIN, for which one is kept, or to the extra_port';
  if (error instanceof TimeoutError || codeOf(error) === 'ER_STATEMENT_TIMEOUT')
    return 'the server is frozen or overloaded. It may keep the thread of each try, so leave one watch running rather than run this again and again';
  if (messageOf(error).includes('not MariaDB')) return 'name a MariaDB server';
  return isRejection(error)
    ? 'check the user, password and TLS settings, here and in ~/.my.cnf'
    : 'check that the server is running, and its host and port, or its socket';
}

async function openToWatch(target: Target, signal: AbortSignal): Promise<Session> {
  const session = await openSession(target, signal);
  await markAsMonitor(session);
  return session;
}

/** Sees a MariaDB server through one connection. Its sessions are threads, so nothing is read on its host. */
class MariadbAgent implements Agent {
  readonly qualifier = '';
  readonly isPooler = false;
  private readonly link: Link<Session>;
  private readonly refusals = new RefusalPause(isRejection);
  private readonly closing = new AbortController();
  private restsUntil = 0;
  /** Ids mean nothing after a restart. */
  private known:
    | { identity: string; engine: Engine; backends: Backends; locks: MetadataLocks; keepers: TableKeepers }
    | undefined;

  constructor(
    readonly given: string,
    private readonly target: Target,
    readonly hosts: Hosts,
  ) {
    this.link = new Link((signal) => openToWatch(target, signal), target.connectTimeoutMillis);
  }

  async look(): Promise<Instance[]> {
    await sleep(Math.max(0, this.restsUntil - performance.now()), undefined, {
      signal: this.closing.signal,
    }).catch(() => undefined);
    const blank = bareInstance(serverOf(this.target), this.target.host);
    const reading = await this.refusals.attempt(() => this.link.use((session) => this.read(session)));
    if (!('error' in reading)) {
      const instances = [{ ...blank, ...reading }];
      addHolds(instances);
      return instances;
    }
    const { error, rejected } = reading;
    const blindSpots = [{ what: `cannot be read: ${messageOf(error)}`, fix: fixFor(error, this.target) }];
    return [
      {
        ...blank,
        engine: this.known?.engine ?? UNKNOWN_VERSION,
        failure: rejected ? 'rejected' : 'unavailable',
        blindSpots,
      },
    ];
  }

  private async read(session: Session): Promise<Partial<Instance>> {
    const { identity, engine } = session;
    if (this.known?.identity !== identity)
      this.known = {
        identity,
        engine,
        backends: new Backends(),
        locks: new MetadataLocks(),
        keepers: new TableKeepers(),
      };
    const { known } = this;
    await known.keepers.recheck(session);
    const statusAndInnodb = await readStatusAndInnodb(session);
    await known.locks.listAhead(session);
    const views = { ...statusAndInnodb, ...(await readThreads(session)) };
    const { server, threads, innodb, status, rowWaiters } = views;
    if (innodb && rowWaiters > PACING.waiters)
      this.restsUntil =
        performance.now() + Math.min(PACING.mostMillis, innodb.millis * (1 / PACING.share - 1));
    const backends = known.backends.next(views);
    const rows = innodb && (await readInnodbLocks(session, innodb, backends));
    const metadata = await known.locks.read(session, threads, backends, known.backends.earlier, server.clock);
    const toInfer = innodb && !known.locks.areListed ? metadata : [];
    const mayHaveKeeper = await known.keepers.mayExist(session, views, toInfer);
    const deadlocks = status.get('INNODB_DEADLOCKS');
    return {
      ...{ source: 'sql', identity, engine, backends, ...rows },
      clock: server.clock,
      locks: [...(rows?.locks ?? []), ...metadata],
      blindSpots: blindSpotsOf(views, known.locks.areListed, metadata),
      connectionSlots: server.slots,
      deadlocks: deadlocks ? { '': deadlocks } : {},
      mariadb: {
        listsHolders: known.locks.areListed,
        // Without InnoDB's transactions, no session can be ruled out either.
        mayHaveLockedTables: !innodb || mayHaveKeeper,
        outsideInnodb: known.locks.tablesOutsideInnodb,
        rowLockers:
          innodb?.transactions.flatMap(({ thread, lockCount }) => (lockCount > 0 ? thread : [])) ?? [],
        semiSync: {
          replicas: status.get('RPL_SEMI_SYNC_MASTER_CLIENTS') ?? 0,
          timeoutMillis: server.semiSyncMillis,
        },
      },
    };
  }

  namesBlockers(): boolean {
    return false;
  }

  askBlockers(): Promise<Record<number, number[]>> {
    return Promise.resolve({});
  }

  async signal(_server: string, action: SignalAction, precondition: string): Promise<boolean> {
    try {
      return await this.link.use(async (session) => {
        // The precondition may ask InnoDB.
        await afterCacheRests(session);
        const [[sent]] = await select<[{ command: string | null }]>(
          session,
          ...killStatements(action, precondition),
          'SELECT @kill AS command',
        );
        return sent?.command !== null;
      });
    } catch (error) {
      if (/^ER_NO_SUCH_(THREAD|QUERY)/.test(codeOf(error))) return false;
      throw isRefusal(error) ? new RefusedError(messageOf(error)) : error;
    }
  }

  signalRights(): Promise<SignalRights> {
    return this.link.use(readKillRights);
  }

  mayHavePlan(): boolean {
    return false;
  }

  readPlan(_instance: Instance, { pid }: Backend): Promise<PlanReading> {
    return Promise.resolve({
      unread: 'waitgraph reads no plans of MariaDB',
      fix: `run SHOW EXPLAIN FOR ${pid}`,
    });
  }

  planSettings(): Promise<PlanSettings> {
    return Promise.reject(new InputError('waitgraph reads no plans of MariaDB'));
  }

  close(): void {
    this.closing.abort();
    this.link.close();
  }
}

export function agentFor(given: string, env?: NodeJS.ProcessEnv): (hosts: Hosts) => Agent {
  const target = resolveTarget(given, env);
  return (hosts) => new MariadbAgent(given, target, hosts);
}
