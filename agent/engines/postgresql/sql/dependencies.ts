import { distinct, groupBy, remember } from '../../../collections.js';
import type { Dependency } from '../../../observation/types.js';
import { Names, type CatalogRead } from './names.js';
import { selectJson, type Session } from './session.js';
import { FIRST_USER_OID, toMillis, type ActivityRow, type LockRow, type Views } from './views.js';

/** Shorter waits and statements are over before anyone could be told why. */
const WORTH_ASKING_AFTER_MILLIS = { wait: 400, statement: 1000 };
const LIFETIME_MILLIS = 30_000;
const MOST = { sessions: 8, relations: 100, dependencies: 200 };
const POLICIES_SINCE = 90500;
const HEAD_BYTES = 256;

/** One session whose locks may need explaining. */
interface Question {
  /** Equal for sessions that would get the same answer. */
  key: string;
  pid: number;
  database: number;
  locked: number[];
  wanted: number[];
}

/** Reads what ties together the relations of the sessions that wait for a lock, or that delete for long. */
export class Dependencies {
  private readonly answers = new Map<number, { keys: Set<string>; readAt: number; found: Dependency[] }>();
  private databases: number[] = [];

  constructor(private readonly session: Session) {}

  /** Of the databases that had such a session in the last look. */
  get known(): Dependency[] {
    return this.databases.flatMap((database) => this.answers.get(database)?.found ?? []);
  }

  /** Takes note of a look, and returns the reads that it calls for. */
  note(views: Views, names: Names): CatalogRead {
    const byDatabase = groupBy(questionsOf(views), ({ database }) => database);
    const now = performance.now();
    this.databases = [...byDatabase.keys()];
    for (const [database, { readAt }] of this.answers)
      if (!byDatabase.has(database) && now - readAt > LIFETIME_MILLIS) this.answers.delete(database);

    return async (inDatabase) => {
      for (const [database, questions] of byDatabase) {
        const last = this.answers.get(database);
        if (last && now - last.readAt < LIFETIME_MILLIS && questions.every(({ key }) => last.keys.has(key)))
          continue;
        await inDatabase(database, async (connection) => {
          const answer = {
            keys: new Set(questions.map(({ key }) => key)),
            readAt: now,
            found: last?.found ?? [],
          };
          this.answers.set(database, answer);
          const found = await selectJson<Omit<Dependency, 'database'>>(
            connection,
            queryFor(questions, this.session.engine.versionNumber >= POLICIES_SINCE),
            names.encoding(database),
          );
          answer.found = found.map((dependency) => ({ ...dependency, database }));
        });
      }
    };
  }
}

function questionsOf({ activity, locks, clock }: Views): Question[] {
  const ageOf = ({ query_start }: ActivityRow): number => clock - (toMillis(query_start) ?? clock);
  const lasting = activity.filter(
    (row) => row.state === 'active' && ageOf(row) >= WORTH_ASKING_AFTER_MILLIS.wait,
  );
  if (lasting.length === 0) return [];
  const locksOf = groupBy(locks, ({ pid }) => pid);
  const questions = new Map<string, Question>();
  for (const row of lasting.sort((a, b) => ageOf(b) - ageOf(a))) {
    const { pid, datid: database, query } = row;
    const own = locksOf.get(pid) ?? [];
    const waits = own.some(({ granted }) => !granted);
    const mayCascade = (): boolean =>
      ageOf(row) >= WORTH_ASKING_AFTER_MILLIS.statement &&
      own.some(({ mode }) => mode === 'RowExclusiveLock') &&
      /\b(delete|update)\b/i.test(query?.toString('latin1') ?? '');
    if (!database || !(waits || mayCascade())) continue;
    const relationsOf = (some: LockRow[]): number[] =>
      distinct(some.flatMap(({ relation }) => (relation && relation >= FIRST_USER_OID ? relation : [])))
        .sort((a, b) => a - b)
        .slice(0, MOST.relations);
    const named = relationsOf(own.filter(({ granted, locktype }) => !granted || locktype === 'tuple'));
    // A wait for a transaction may be over any table that it writes to.
    const wanted =
      waits && named.length === 0
        ? relationsOf(own.filter(({ mode }) => mode === 'RowExclusiveLock'))
        : named;
    const locked = distinct([...relationsOf(own), ...wanted]);
    const shape = query?.toString('latin1', 0, HEAD_BYTES).replace(/'[^']*'?|\b\d+/g, '');
    const key = [locked, wanted, shape].join('/');
    if (locked.length > 0) remember(questions, key, () => ({ key, pid, database, locked, wanted }));
    if (questions.size === MOST.sessions) break;
  }
  return [...questions.values()];
}

const columnsOf = (relation: string, numbers: string): string =>
  `array(select quote_ident(attname) from generate_subscripts(${numbers}, 1) as place, pg_attribute
    where attrelid = ${relation} and attnum = (${numbers})[place] order by place)`;
const traitsOf = (conditions: Record<string, string>): string =>
  `array_remove(array[${Object.entries(conditions)
    .map(([trait, condition]) => `case when ${condition} then '${trait}' end`)
    .join(', ')}], null)`;
const relationNamed = (oid: string): string =>
  `(select row_to_json(relation) from (
      select c.oid::int8 as oid, quote_ident(nspname) || '.' || quote_ident(relname) as name
        from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = ${oid}) as relation)`;

/**
 * It reads catalog tables alone, because functions such as pg_get_indexdef lock the user's relation. The statements are
 * looked up on the server, so that no text of theirs gets into ours.
 */
function queryFor(questions: Question[], hasPolicies: boolean): string {
  const anyOf = (field: 'locked' | 'wanted'): string =>
    `any ('{${distinct(questions.flatMap((question) => question[field])).join()}}'::oid[])`;
  const [locked, wanted] = [anyOf('locked'), anyOf('wanted')];
  const isSaid = (name: string): string => `strpos((select text from said), lower(${name})) > 0`;
  const isSaidRelation = (oid: string): string => isSaid(`(select relname from pg_class where oid = ${oid})`);
  // Each partition of a partitioned table has a constraint of its own, which speaks for it.
  const hasNoIndex = `(select relkind = 'r' from pg_class where oid = conrelid) and not exists (
    select from pg_index where indrelid = conrelid and indisvalid and indkey[0] = any (conkey))`;
  const namedTable = `left join pg_class named on named.oid = ${locked}
    and case when strpos(lower(prosrc), lower(named.relname)) > 0
      then prosrc ~* ('[[:<:]]' || regexp_replace(named.relname, '[^[:alnum:]_]', '.', 'g') || '[[:>:]]') end`;
  const policies = `union all
      select distinct 'policy', polname, polrelid, refobjid, null::name, '{}'::text[], '{}'::text[]
        from pg_policy p join pg_depend on classid = 'pg_policy'::regclass and objid = p.oid
        where polrelid = ${locked} and refclassid = 'pg_class'::regclass and refobjid = ${locked} and refobjid <> polrelid`;

  return `with said as (
      select string_agg(lower(left(query, 4096)), ' ') as text from pg_stat_get_activity(null)
        where pid in (${questions.map(({ pid }) => pid).join()})),
    found (kind, name, source, target, routine, columns, traits) as (
      select 'foreign key'::text, conname, conrelid, confrelid, null::name, ${columnsOf('conrelid', 'conkey')},
          ${traitsOf({ cascades: "confdeltype = 'c'", unindexed: hasNoIndex })}
        from pg_constraint where contype = 'f' and conrelid = ${locked} and confrelid = ${locked}
      union all
      select 'partitioned', null, oid, null, null, '{}', '{}' from pg_class where oid = ${wanted} and relkind = 'p'
      union all
      select 'trigger', tgname, tgrelid, named.oid, proname, '{}',
          ${traitsOf({ insert: 'tgtype & 4 > 0', delete: 'tgtype & 8 > 0', update: 'tgtype & 16 > 0', truncate: 'tgtype & 32 > 0' })}
        from pg_trigger join pg_proc p on p.oid = tgfoid ${namedTable}
        where tgrelid = ${locked} and not tgisinternal and tgenabled in ('O', 'A')
      union all
      select 'function', null, null, named.oid, proname, '{}', '{}'
        from (select proname, prosrc from pg_proc where oid >= ${FIRST_USER_OID} and ${isSaid('proname')} limit 20) as p
        ${namedTable}
      union all
      select distinct case ev_type when '1' then 'view' else 'rule' end, rulename, ev_class, refobjid, null::name, '{}'::text[], '{}'::text[]
        from pg_rewrite r join pg_depend on classid = 'pg_rewrite'::regclass and objid = r.oid
        where ev_class = ${locked} and refclassid = 'pg_class'::regclass and refobjid = ${locked} and refobjid <> ev_class
      ${hasPolicies ? policies : ''}
      union all
      select 'sequence', null, objid, refobjid, null, '{}', '{}' from pg_depend join pg_class c on c.oid = objid
        where classid = 'pg_class'::regclass and refclassid = classid and objid = ${wanted} and relkind = 'S'
      union all
      select 'index', null, indexrelid, indrelid, null, ${columnsOf('indrelid', 'indkey::int2[]')},
          ${traitsOf({ unique: 'indisunique or indisexclusion', primary: 'indisprimary' })}
        from pg_index where indexrelid = ${wanted}
          or indrelid = ${locked} and (indisunique or indisexclusion or ${isSaidRelation('indexrelid')})
      union all
      select case relkind when 'p' then 'partition' else 'child' end, null, inhrelid, inhparent, null, '{}', '{}'
        from pg_inherits join pg_class c on c.oid = inhparent
        where relkind in ('r', 'p') and (inhrelid = ${locked} or inhparent = ${wanted} and ${isSaidRelation('inhrelid')}))
    select kind, quote_ident(name) as name, ${relationNamed('source')} as "from", ${relationNamed('target')} as "to",
        quote_ident(routine) as routine, columns, traits
      from found order by coalesce(source = ${wanted} or target = ${wanted}, false) desc, 1, 2, source, target
      limit ${MOST.dependencies}`;
}
