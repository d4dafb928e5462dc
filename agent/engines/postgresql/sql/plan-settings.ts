import type { PlanSettings } from '../../../agent.js';
import type { Backend } from '../../../observation/types.js';
import { SETTING_OVERRIDES } from './limit-settings.js';
import { onlyRow, select, type Session } from './session.js';

/** Named one by one or by family, so that no setting that may hold a secret gets in. */
const SHAPING = new RegExp(
  `^(${[
    '(gp_)?enable_\\w+|optimizer(_\\w+)?|geqo(_\\w+)?|jit(_\\w*cost)?|\\w+_cost|\\w+_collapse_limit',
    '(min|max)_parallel_\\w+|parallel_leader_participation|plan_cache_mode|constraint_exclusion',
    'cursor_tuple_fraction|default_statistics_target|effective_cache_size|hash_mem_multiplier|work_mem',
    '(max_)?statement_mem|gp_resource_manager|gp_interconnect_(?!proxy_addresses)\\w+|gp_max_packet_size',
    'gp_motion_\\w+|gp_cte_sharing|gp_recursive_cte|gp_segments_for_planner|gp_cached_segworkers_threshold',
    '(gp_global_)?deadlock_\\w+',
  ].join('|')})$`,
);

type OverrideRow = { role: string | null; database: string | null; assignment: string };

export async function readPlanSettings(session: Session, backend: Backend): Promise<PlanSettings> {
  const { dialect, engine } = session;
  if (!dialect) return { version: engine.version, settings: {}, overrides: [] };
  const { hiddenSettings = [] } = dialect;
  const columns = ['version()', ...hiddenSettings.map((name) => `current_setting('${name}') as ${name}`)];
  const [first, rows] = await select<[Record<string, string> & { version: string }, OverrideRow]>(
    session,
    `select ${columns.join(', ')}`,
    SETTING_OVERRIDES,
  );
  const { version, ...hidden } = onlyRow(first);
  const settings = [...session.settings, ...Object.entries(hidden)].filter(([name]) => SHAPING.test(name));
  return {
    version,
    settings: Object.fromEntries(settings.sort()),
    overrides: rows.flatMap(({ role, database, assignment }) => {
      const [name = assignment, ...value] = assignment.split('=');
      const applies =
        (role ?? backend.user) === backend.user && (database ?? backend.database) === backend.database;
      return SHAPING.test(name) && applies ? { role, database, name, value: value.join('=') } : [];
    }),
  };
}
