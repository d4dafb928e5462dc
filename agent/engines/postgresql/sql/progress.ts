import type { Backend } from '../../../observation/types.js';
import { select, type Session } from './session.js';
import { toMillis, type ActivityRow, type Views } from './views.js';

type Progress = NonNullable<Backend['progress']>;

/** Short statements come and go by the thousand, and have nothing to report. */
const WORTH_ASKING_AFTER_MILLIS = 1000;
const REPORTS_PROGRESS = /\b((auto)?vacuum|analy[sz]e|cluster|(re)?index|copy|base_backup)\b/i;
const COMMAND_CHARACTERS = 1024;

/** Each view's command, phase, work done and work to do. */
const VIEWS = [
  { since: 130000, view: 'vacuum', columns: "'VACUUM', phase, heap_blks_scanned, heap_blks_total" },
  { since: 130000, view: 'analyze', columns: "'ANALYZE', phase, sample_blks_scanned, sample_blks_total" },
  { since: 130000, view: 'cluster', columns: 'command, phase, heap_blks_scanned, heap_blks_total' },
  { since: 130000, view: 'create_index', columns: 'command, phase, blocks_done, blocks_total' },
  { since: 130000, view: 'basebackup', columns: "'BASE_BACKUP', phase, backup_streamed, backup_total" },
  { since: 140000, view: 'copy', columns: 'command, null, bytes_processed, bytes_total' },
];

export function mayReportProgress({ activity, clock }: Views): boolean {
  const hasLasted = (row: ActivityRow): boolean =>
    row.wait_event_type === 'Lock' ||
    row.wait_event_type === 'Client' ||
    clock - (toMillis(row.query_start) ?? clock) > WORTH_ASKING_AFTER_MILLIS;
  return activity.some(
    (row) =>
      row.state === 'active' &&
      hasLasted(row) &&
      REPORTS_PROGRESS.test(row.query?.toString('latin1', 0, COMMAND_CHARACTERS) ?? ''),
  );
}

export async function readProgress(session: Session): Promise<Record<number, Progress>> {
  const all = VIEWS.filter(({ since }) => session.engine.versionNumber >= since)
    .map(({ view, columns }) => `select pid, ${columns} from pg_stat_progress_${view}`)
    .join(' union all ');
  const [rows] = await select<[Progress & { pid: number }]>(
    session,
    `select pid, command, phase, done::float8, nullif(total, 0)::float8 as total
      from (${all}) as progress (pid, command, phase, done, total) where command is not null and done is not null`,
  );
  return Object.fromEntries(rows.map(({ pid, ...progress }) => [pid, progress]));
}
