import type { Setting } from '../../../observation/types.js';
import { Names, type CatalogRead } from './names.js';
import { millisOf, selectJson } from './session.js';
import type { OwnViews } from './views.js';

/** Those that prevention may advise. One that a server lacks is missing from the answer. */
const NAMES = `'{${[
  ...['lock_timeout', 'idle_in_transaction_session_timeout', 'hot_standby_feedback'],
  ...[
    'tcp_keepalives_idle',
    'tcp_keepalives_interval',
    'tcp_user_timeout',
    'client_connection_check_interval',
  ],
].join()}}'::text[]`;
const LIFETIME_MILLIS = { whileWaiting: 10_000, otherwise: 600_000 };
const MOST_OVERRIDES = 2000;

export const SETTING_OVERRIDES = `
  select rolname::text as role, datname::text as database, unnest(setconfig) as assignment
  from pg_db_role_setting
  left join pg_roles on pg_roles.oid = setrole
  left join pg_database on pg_database.oid = setdatabase`;

/**
 * What our own role or connection has been given hides the server's value, so the default stands in for it. Our SET LOCAL
 * hides where lock_timeout came from, so it is undone once the statement has its locks.
 */
const QUERY = `with overrides as (
    select role, database, split_part(assignment, '=', 1) as name, split_part(assignment, '=', 2) as value
      from (${SETTING_OVERRIDES}) as assignments),
  own as (
    select name, unit, case when source = 'client' or name in (select name from overrides
        where coalesce(role = session_user, true) and coalesce(database = current_database(), true))
      then boot_val else reset_val end as value from pg_settings
      where (select set_config('lock_timeout', null, true)) is not null and name = any (${NAMES}))
  select name, value, unit, null as role, null as database from own
  union all
  (select name, overrides.value, unit, role, database from overrides join own using (name) order by 1, 4, 5 limit ${MOST_OVERRIDES})`;

type Row = Omit<Setting, 'value'> & { value: string; unit: string | null };

const valueOf = ({ value, unit }: Row): number =>
  unit === null ? Number(/^(on|t|y|1)/i.test(value)) : (millisOf(value) ?? millisOf(value + unit) ?? 0);

/** The time limits that the server has set, for itself and for roles and databases. */
export class LimitSettings {
  known: Setting[] | undefined;
  private readAt = -Infinity;

  note({ locks, self }: OwnViews, names: Names): CatalogRead {
    const lifetime = LIFETIME_MILLIS[locks.some(({ granted }) => !granted) ? 'whileWaiting' : 'otherwise'];
    return async (inDatabase) => {
      if (performance.now() - this.readAt < lifetime) return;
      await inDatabase(self.database, async (connection) => {
        this.readAt = performance.now();
        const rows = await selectJson<Row>(connection, QUERY, names.encoding(self.database));
        this.known = rows.map((row) => ({
          name: row.name,
          value: valueOf(row),
          role: row.role,
          database: row.database,
        }));
      });
    };
  }
}
