import type { Session } from './session.js';

/** Texts up to this size are never cut. */
export const LEAST_SHARE_BYTES = 2048;

/** Bytes in a setting as SHOW has it. */
function bytesOf(shown = ''): number {
  return parseInt(shown) * (shown.endsWith('MB') ? 1 << 20 : shown.endsWith('kB') ? 1 << 10 : 1);
}

export const textBytesOf = ({ settings }: Session): number =>
  bytesOf(settings.get('track_activity_query_size'));
export const hasLongTexts = (session: Session): boolean => textBytesOf(session) > LEAST_SHARE_BYTES;

/** The function stores all its rows, texts included, before it returns any. One backend at a time needs no temporary file. */
export const activitySource = (session: Session): string =>
  hasLongTexts(session) && session.engine.versionNumber >= 130000
    ? 'pg_stat_get_backend_idset() as id, pg_stat_get_activity(pg_stat_get_backend_pid(id))'
    : 'pg_stat_get_activity(null)';
