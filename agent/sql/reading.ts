import { ownConnectionSpots } from '../connect/poolers.js';
import { passwordFor, type Target } from '../connect/target.js';
import type { InstanceWatcher, ObservedInstance, Reading } from '../instance.js';
import type { BlindSpot, Instance } from '../observation/types.js';
import { readDeadlockCounters } from './deadlock-counters.js';
import { Names } from './names.js';
import { HIDDEN_QUERY, observeRows } from './rows.js';
import { dialectOf, type Session } from './session.js';
import { readViews, type OwnViews } from './views.js';
import { readWaitDetails } from './wait-details.js';

/** What one look reads through SQL, and when by `performance.now()`. */
export interface SqlFacts {
  views: OwnViews;
  readAt: number;
  deadlocks: Instance['deadlocks'];
}

export async function readSql(session: Session): Promise<SqlFacts> {
  const views = await readViews(session);
  const readAt = performance.now();
  const details = await readWaitDetails(session, views);
  return { views: { ...views, ...details }, readAt, deadlocks: await readDeadlockCounters(session, views) };
}

export function observeSql(
  watcher: InstanceWatcher,
  reading: Reading<SqlFacts>,
  names: Names,
): ObservedInstance {
  if ('error' in reading) return watcher.observeFailure(reading);
  const { views, session, readAt, deadlocks } = reading;
  const instance: Instance = {
    ...watcher.blank(),
    ...observeRows(views, names),
    ...(deadlocks && { deadlocks }),
    source: 'sql',
    identity: `${views.self.serverStartedAt}/${session.settings.get('port')}`,
    port: Number(session.settings.get('port')),
    connectionSlots: connectionSlotsOf(session),
    blindSpots: [...hiddenFromRole(views, session), ...ownConnectionSpots(session.client, views.self.pid)],
  };
  const { pid, clientPort, startedAt } = views.self;
  return { instance, address: { backend: { pid, clientPort, ageMillis: views.clock - startedAt } }, readAt };
}

/** The names of a watched server's objects, in any of its databases. */
export function namesOn(target: Target, watcher: InstanceWatcher): Names {
  return new Names((database, signal) => {
    const { endpoint, lastSession } = watcher;
    const other = { ...target, database, fallbackPassword: () => passwordFor(target, endpoint) };
    return dialectOf(lastSession!).openDatabase(other, endpoint, signal);
  });
}

function connectionSlotsOf({ settings }: Session): number {
  const count = (name: string): number => Number(settings.get(name) ?? 0);
  return count('max_connections') - count('superuser_reserved_connections') - count('reserved_connections');
}

function hiddenFromRole(views: OwnViews, session: Session): BlindSpot[] {
  const spots: BlindSpot[] = [];
  const hidden = views.activity.some((row) => row.query?.toString() === HIDDEN_QUERY);
  if (hidden) {
    spots.push({
      what: "this role sees locks, but not other users' queries, states, wait events or parallel workers",
      fix: dialectOf(session).hiddenActivityFix,
      lacks: 'activity',
    });
  }
  if (session.settings.get('track_activities') === 'off') {
    spots.push({
      what: 'queries and states are not tracked',
      fix: 'set track_activities = on',
      lacks: 'activity',
    });
  }
  return spots;
}
