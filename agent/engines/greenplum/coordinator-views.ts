import { groupBy } from '../../collections.js';
import type { Session } from '../postgresql/sql/session.js';
import {
  activityColumns,
  lockQuery,
  micros,
  toMillis,
  type ActivityRow,
  type LockRow,
  type Micros,
  type Views,
} from '../postgresql/sql/views.js';

type OnSegment<Row> = Row & { gp_segment_id: number };

/**
 * Every segment's views, fetched by the coordinator. This dispatches, so it hangs with a sick
 * segment: it is only for clusters whose segments turn us away.
 */
export async function readSegmentViews(session: Session): Promise<Map<number, Views>> {
  const { client } = session;
  // The session's limits were set at start-up, since a SET would be dispatched too.
  const locks = await client.query<OnSegment<LockRow>>(lockQuery(session));
  // Query text is left out: the coordinator has it, and another database's may not convert.
  const activity = await client.query<OnSegment<ActivityRow> & { now: Micros; own: boolean }>(
    `select gp_execution_segment() as gp_segment_id, ${micros('clock_timestamp()')} as now,
        sess_id = current_setting('gp_session_id')::int as own, null as query, ${activityColumns(session)}
      from gp_dist_random('pg_stat_activity')`,
  );
  const locksBySegment = groupBy(locks.rows, (row) => row.gp_segment_id);
  const views = new Map<number, Views>();
  for (const [segment, rows] of groupBy(activity.rows, (row) => row.gp_segment_id)) {
    const own = rows.find((row) => row.own)?.sess_id;
    views.set(segment, {
      clock: toMillis(rows[0].now),
      activity: rows.filter((row) => !row.own),
      locks: (locksBySegment.get(segment) ?? []).filter((row) => row.mppsessionid !== own),
      prepared: [],
    });
  }
  return views;
}
