import { hasLongTexts, LEAST_SHARE_BYTES, textBytesOf } from './activity-source.js';
import type { Session } from './session.js';
import { micros, type ActivityRow } from './views.js';

/** A shorter text costs less to fetch again than to ask about. */
const WORTH_KEEPING_BYTES = 256;
/** All the texts of one look, unless each has no more than its least share. */
const ALL_TEXTS_BYTES = 8 << 20;

/** The server cuts a text at the start of a character, and needs one byte to end it. */
const LONGEST_CHARACTER_BYTES = 4;

const keyOf = ({ pid, state_change }: ActivityRow): string => `${pid} ${state_change}`;

/** Fetches a backend's statement only when it may have changed, which it cannot without `state_change`. */
export class QueryTexts {
  private known = new Map<string, Pick<ActivityRow, 'query' | 'is_cut'>>();
  private readonly mayBeLong: boolean;
  private readonly fullBytes: number;

  constructor(session: Session) {
    this.mayBeLong = hasLongTexts(session);
    this.fullBytes = textBytesOf(session) - LONGEST_CHARACTER_BYTES;
  }

  /** Always of one shape, so that the backend has cached what it needs before any catalog is locked. */
  get columns(): string {
    const share = `(select greatest(${LEAST_SHARE_BYTES}, ${ALL_TEXTS_BYTES} / count(*))::int from pg_stat_get_backend_idset())`;
    const text = this.mayBeLong ? `substring(textsend(query) for ${share})` : 'textsend(query)';
    const isKnown = `pid || ' ' || ${micros('state_change')} in (select unnest('{${[...this.known.keys()].join()}}'::text[]))`;
    return [
      `case when ${isKnown} then null else ${text} end as query`,
      ...(this.mayBeLong ? [`octet_length(query) > ${share} as is_cut`] : []),
    ].join(', ');
  }

  /** Fills in the texts that were not sent, and remembers all for the next look. */
  complete(activity: ActivityRow[]): void {
    for (const row of activity) {
      if (row.query === null) Object.assign(row, this.known.get(keyOf(row)));
      row.is_full = (row.query?.length ?? 0) >= this.fullBytes;
    }
    this.known = new Map(
      activity
        .filter(
          ({ query, state_change }) => state_change !== null && (query?.length ?? 0) >= WORTH_KEEPING_BYTES,
        )
        .map((row) => [keyOf(row), { query: row.query, is_cut: row.is_cut }]),
    );
  }
}
