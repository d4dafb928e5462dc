import type { Subscription } from '../../../observation/types.js';
import { Names, type InDatabase } from './names.js';
import { selectJson, type Session } from './session.js';
import type { OwnViews } from './views.js';

const UNCOPIED_LIFETIME_MILLIS = 5000;

export type SubscriptionRow = Omit<Subscription, 'uncopied' | 'database'> & { oid: number; database: number };

export const runsSubscriptions = ({ settings }: Session, { self }: OwnViews): boolean =>
  !self.isStandby && settings.get('max_logical_replication_workers') !== '0';

export function subscriptionsQuery({ engine: { versionNumber } }: Session): string {
  // Before PostgreSQL 14, only a superuser may read a subscription's oid.
  const oid =
    versionNumber >= 140000
      ? 's.oid'
      : '(select min(subid) from pg_stat_subscription v where v.subname = s.subname)';
  const worker = (copies: 'is' | 'is not'): string =>
    `(select min(pid) from pg_stat_get_subscription(${oid}) where relid ${copies} null)`;
  const errors = (column: string): string =>
    versionNumber >= 150000 ? `(pg_stat_get_subscription_stats(s.oid)).${column}` : 'null';
  return `select ${oid}::int8 as oid, quote_ident(subname) as name, subdbid::int8 as database, subslotname as slot,
      ${worker('is')} as "applyPid", ${worker('is not')} as "copyPid",
      ${errors('apply_error_count')} as "applyErrors", ${errors('sync_error_count')} as "copyErrors"
    from pg_subscription s where subenabled order by 1`;
}

/** Which tables are still to be copied shows only in the subscription's own database, so that is seldom asked. */
export class Subscriptions {
  private readonly copies = new Map<number, { errors: number; table: string | null; readAt: number }>();

  async complete(rows: SubscriptionRow[], names: Names, inDatabase: InDatabase): Promise<Subscription[]> {
    for (const { oid, database, copyErrors: errors } of rows) {
      const last = this.copies.get(oid);
      const isDue = last?.table
        ? performance.now() - last.readAt > UNCOPIED_LIFETIME_MILLIS
        : last?.errors !== errors;
      if (!errors || !isDue) continue;
      await inDatabase(database, async (connection) => {
        const [first] = await selectJson<{ name: string }>(
          connection,
          `select srrelid::regclass::text as name from pg_subscription_rel
            where srsubid = ${oid} and srsubstate not in ('s', 'r') order by 1 limit 1`,
          names.encoding(database),
        );
        this.copies.set(oid, { errors, table: first?.name ?? null, readAt: performance.now() });
      });
    }
    return rows.map(({ oid, database, ...row }) => ({
      ...row,
      database: names.database(database),
      uncopied: this.copies.get(oid)?.table ?? null,
    }));
  }
}
