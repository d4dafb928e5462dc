import { lockedCatalogs } from './names.js';
import { select, type Session } from './session.js';
import type { OwnViews } from './views.js';

/** Before PostgreSQL 15, each reading makes the statistics collector write its files out. */
const COSTLY = { beforeVersion: 150000, firstAfterMillis: 900, everyMillis: 10_000 };
const PAUSE_AFTER_FAILURE_MILLIS = 60_000;

const readings = new WeakMap<Session, { dueAt: number; counters?: Record<string, number> }>();

/** How many deadlocks the server has ended in each database that has had any. Undefined until it is known. */
export async function readDeadlockCounters(
  session: Session,
  { locks, self }: OwnViews,
): Promise<Record<string, number> | undefined> {
  const now = performance.now();
  const isCostly = session.engine.versionNumber < COSTLY.beforeVersion;
  const last = readings.get(session) ?? { dueAt: isCostly ? now + COSTLY.firstAfterMillis : now };
  readings.set(session, last);
  const locked = lockedCatalogs(locks);
  if (now < last.dueAt || locked.has(0) || locked.has(self.database)) return last.counters;
  try {
    const [rows] = await select<[{ name: string; deadlocks: number }]>(
      session,
      `select datname as name, pg_stat_get_db_deadlocks(oid)::float8 as deadlocks from pg_database
        where pg_stat_get_db_deadlocks(oid) > 0`,
    );
    last.counters = Object.fromEntries(rows.map(({ name, deadlocks }) => [name, deadlocks]));
    last.dueAt = isCostly ? now + COSTLY.everyMillis : now;
  } catch {
    last.dueAt = now + PAUSE_AFTER_FAILURE_MILLIS;
  }
  return last.counters;
}
