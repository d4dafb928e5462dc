/** Queries over skewed data, whose plans and outcomes record.js keeps in recorded.json. */

/** Small queues and packets let 1,500 rows fill a motion's buffers. */
export const SMALL_BUFFERS =
  '-c gp_max_packet_size=512 -c gp_interconnect_queue_depth=1 -c gp_interconnect_snd_queue_depth=1';

/** `skew` goes to one segment when it is redistributed by k, and `lone` is stored on that one. */
export const TABLES = `
  create table even as select g id, g k, g v from generate_series(1, 1500) g distributed by (id);
  create table other as select * from even distributed by (id);
  create table third as select * from even distributed by (id);
  create table skew as select g id, 1 k, g v from generate_series(1, 1500) g distributed by (id);
  create table lone as select 1 id, g k, g v from generate_series(1, 1500) g distributed by (id);
  create table dim as select g k, g v from generate_series(1, 4000) g distributed by (k);
  create table small as select g id, g k, g v from generate_series(1, 10) g distributed by (id);
  create table copied as select * from small distributed replicated;
  create table ordered as select * from even distributed by (id);
  create index on ordered (v);
  create table sink (id int, k int, v int) distributed by (id);
  analyze`;

const below = (value, table = 'other') => `(select max(o.v) from ${table} o where o.v < ${value})`;
const LOOPS = 'set enable_hashjoin = off; set enable_mergejoin = off; set enable_nestloop = on';
const MERGES = 'set enable_hashjoin = off; set enable_mergejoin = on';
const INDEXES = 'set enable_seqscan = off; set enable_sort = off; set enable_bitmapscan = off';
const SHARING = 'set gp_cte_sharing = on';
const AS_WRITTEN = 'set join_collapse_limit = 1; set from_collapse_limit = 1';
const SKEWED = 'skew s join dim d on s.k = d.k';
const PAIR = 'with c as (select * from even)';
const TOP = 'with c as (select * from small order by id limit 5)';

/** Name: the statement, then any settings. */
export const QUERIES = {
  'select-list': [`select ${below('s.id + d.v')} from ${SKEWED}`],
  'select-list-even': [`select ${below('e.id + d.v')} from even e join dim d on e.k = d.k`],
  'select-list-left-join': [`select ${below('s.id + d.v')} from skew s left join dim d on s.k = d.k`],
  'select-list-exists': [`select exists (select from other o where o.v < s.id + d.v) from ${SKEWED}`],
  'select-list-in': [`select s.id + d.v in (select v from other) from ${SKEWED}`],
  'select-list-array': [`select array(select v from other o where o.v = s.id + d.v) from ${SKEWED}`],
  'select-list-sorted': [`select ${below('s.id + d.v')} from ${SKEWED} order by 1`],
  'select-list-limit': [`select ${below('s.id + d.v')} from ${SKEWED} limit 1000`],
  'select-list-no-motion': [`select ${below('s.id')} from skew s`],
  'select-list-one-segment': [`select ${below('l.v')} from lone l`],
  'select-list-colocated': [`select ${below('s.v + e.v')} from skew s join even e using (id)`],
  'select-list-replicated': [`select ${below('s.id + d.v', 'copied')} from ${SKEWED}`],
  'select-list-inner-motion': [`select ${below('s.id + d.v')} from dim d join small s on s.k = d.k`],
  'select-list-coordinator': [`select ${below('x.v')} from (select * from skew limit 500) x`],
  'select-list-above-window': [
    `select ${below('x.r')} from (select rank() over (partition by k order by id) r from skew) x`,
  ],
  'select-list-above-group': [`select ${below('x.n')} from (select k, count(*) n from skew group by k) x`],
  'select-list-of-group': [`select k, ${below('s.k')} from skew s group by k`],
  'aggregate-argument': [`select sum(${below('s.id + d.v')}) from ${SKEWED}`],
  'grouped-argument': [`select d.k, sum(${below('s.id + d.v')}) from ${SKEWED} group by d.k`],
  having: [`select d.k from ${SKEWED} group by d.k having count(*) > ${below('d.k + 5')}`],
  'init-plan': [`select s.id + (select max(v) from other) from ${SKEWED}`],
  'inside-init-plan': [`select (select sum(${below('s.id + d.v')}) from ${SKEWED})`],
  insert: [`insert into sink select s.id, d.k, ${below('s.id + d.v')} from ${SKEWED}`],
  'create-table-as': [
    `create table made as select d.k, ${below('s.id + d.v')} from ${SKEWED} distributed by (k)`,
  ],
  'join-filter': [`select count(*) from ${SKEWED} and s.v > ${below('s.id + d.v')}`],
  'join-filter-case': [
    `select count(*) from ${SKEWED} and case when s.v > 0 then s.v > ${below('s.id + d.v')} else false end`,
  ],
  'join-filter-coalesce': [
    `select count(*) from ${SKEWED} and s.v > coalesce(nullif(coalesce(s.k, 0), 1), ${below('s.id + d.v')})`,
  ],
  'hash-condition': [`select count(*) from ${SKEWED} and d.v = ${below('s.id')}`],
  'filter-below-motion': [`select count(*) from ${SKEWED} where s.v > ${below('s.id')}`],
  'filter-below-hash': [
    `select count(*) from even e join (select * from dim d where k = 1 and v < ${below('d.v + 5')}) d on e.k = d.k`,
  ],
  'filter-below-hash-of-left-join': [
    `select count(*) from even e left join (select * from lone l where v > ${below('l.v')}) l on e.k = l.id`,
  ],
  'two-subplans': [`select ${below('e.v')}, ${below('e.k', 'third')} from even e`],
  'two-subplans-in-filter': [
    `select id from lone l where v > ${below('l.v')} and k > ${below('l.k', 'third')}`,
  ],
  'two-subplans-case': [
    `select case when gp_segment_id = 0 then ${below('e.v')} else ${below('e.k', 'third')} end from even e`,
  ],
  'two-subplans-or': [
    `select id from even e where (gp_segment_id = 0 or v > ${below('e.v')}) and (gp_segment_id = 1 or k > ${below('e.k', 'third')})`,
  ],
  'subplan-with-join': [
    `select (select count(*) from other o join third t on o.k = t.v where o.v < e.v) from small e`,
  ],
  'union-subplan-first': [
    `select ${below('l.v')} from lone l union all select e.v from even e join dim d on e.k = d.k`,
  ],
  'union-subplan-last': [
    `select e.v from even e join dim d on e.k = d.k union all select ${below('l.v')} from lone l`,
  ],
  'union-of-subplans': [
    `select ${below('l.v')} from lone l union all select ${below('e.v', 'third')} from even e`,
  ],
  'union-of-joins': [`select s.v from ${SKEWED} union all select e.v from even e join dim d on e.k = d.k`],
  'subplan-above-union': [
    `select ${below('x.v')} from (select v from lone union all select count(*)::int from even group by k offset 0) x`,
  ],
  'union-loop-first': [
    'select l.v from lone l, lone m, other o where l.k = 1 and m.k = l.k + 1 and m.id = l.id and o.v < l.v + m.v union all select count(*) from even group by k',
  ],
  'loop-under-hash': [
    'select count(*) from even e left join (select l.id from lone l left join other o on o.v < l.v - 1490) x on e.k = x.id',
  ],
  'both-sides-hash': ['select count(*) from skew s join even e on s.k = e.v'],
  'both-sides-full': ['select count(*) from skew s full join even e on s.k = e.v'],
  'both-sides-merge': ['select count(*) from skew s join even e on s.k = e.v', MERGES],
  'both-sides-loop': [
    'select count(*) from skew s join dim d on s.k = d.k and d.k < 9 left join even e on e.v > s.v + 1400',
    LOOPS,
  ],
  'three-joins': [
    'select count(*) from skew s join even e on s.k = e.v join other o on o.k = e.v join third t on t.v = s.v',
  ],
  'chained-loops': [
    'select count(*) from lone l left join other o on o.v = l.v left join third t on t.v = o.k',
    LOOPS,
  ],
  'not-in': ['select count(*) from skew where k not in (select v from even)'],
  intersect: ['select k from skew intersect select v from even'],
  'distinct-aggregates': ['select count(distinct k), count(distinct v) from skew'],
  'grouped-distinct-aggregates': ['select k, count(distinct id), count(distinct v) from skew group by k'],
  rollup: ['select k, v, count(*) from skew group by rollup (k, v)'],
  windows: ['select rank() over (partition by k order by v), sum(v) over (partition by v) from skew'],
  recursive: [
    'with recursive r(n) as (select id from small union all select e.v + 500 from r join even e on e.k = r.n) select count(*) from r',
  ],
  'merging-gather': [`select v, ${below('x.v')} from ordered x order by v`, INDEXES],
  'merging-gather-case': [
    `select v, case when gp_segment_id = 0 then ${below('x.v')} end from ordered x order by v`,
    INDEXES,
  ],
  'merging-gather-loop': [
    'select x.v, o.v from ordered x left join other o on x.gp_segment_id <> 0 and x.v < 9 or o.v = x.v + 1400 order by x.v',
    INDEXES,
  ],
  'sorted-anti-join': [
    'select * from even e where not exists (select from other o where o.v > e.v - 1500 and e.gp_segment_id = 0 and e.v < 50 or e.v = o.v + 9999) order by v',
  ],
  'sorted-not-in': ['select * from lone where (k, v) not in (select k, v + 1 from other) order by v'],
  'sorted-semi-join': [
    'select * from even e where exists (select from other o where e.gp_segment_id <> 0 or o.v > e.v + 9999) order by v',
  ],
  'loop-then-group': [
    'select l.v from lone l left join other o on o.v > l.v + 1490 union all select count(*) from even group by k',
  ],
  'skipped-loop-then-group': [
    'select x.v from (select s.v, d.k from even s join dim d on s.k = d.k left join other o on o.v > s.v + 1490 offset 0) x left join third t on false join (select distinct id from lone) l on l.id = x.k union all select count(*) from even group by k',
    AS_WRITTEN,
  ],
  'subplan-under-hash': [
    `select count(*) from even e join (select *, ${below('l.v')} m from lone l where v < 300 offset 0) l on e.k = l.id and l.m > 0`,
  ],
  'subplan-under-hash-of-left-join': [
    `select count(m) from even e left join (select *, ${below('l.v')} m from lone l where v < 300 offset 0) l on e.k = l.id`,
  ],
  'two-loops': [
    'select * from small a, small b, ordered x where x.v = a.v + b.v and x.k = a.k',
    LOOPS,
    INDEXES,
  ],
  'split-update': ['update skew set id = id + 1'],
  'update-with-motion': ['update even e set v = s.v from skew s where s.v = e.k'],
  'update-with-subplan': [
    `update dim d set v = ${below('s.id + d.v')} from skew s where s.k = d.k and s.v > 0`,
  ],
  'delete-with-motion': ['delete from even e using skew s where s.k = e.k'],
  'share-self-join': [`${PAIR} select count(*) from c a join c b on a.id = b.k`, SHARING],
  'share-one-slice': [`${PAIR} select count(*) from c a join c b using (id)`, SHARING],
  'share-three-readers': [
    `${PAIR} select count(*) from c a join c b on a.id = b.k join c d on d.v = b.k`,
    SHARING,
  ],
  'share-under-limit': [`${PAIR} select * from c a join c b on a.id = b.k limit 1`, SHARING],
  'share-empty-inner': [
    `${PAIR} select count(*) from c a join c b on a.id = b.k join lone l on l.id = a.id`,
    SHARING,
    AS_WRITTEN,
  ],
  'share-coordinator-consumer': [
    `${TOP} select * from c a join (select id from c b join small using (id) limit 1) x using (id)`,
    SHARING,
  ],
  'share-coordinator-producer': [
    `${TOP} select * from (select id from c b join small using (id) limit 1) x left join c a using (id)`,
    SHARING,
  ],
  'share-single-segments': [
    `${TOP} select * from even e join c a on a.k = e.id join c b on b.v = e.id`,
    SHARING,
  ],
  'share-fewer-producers': [
    'with c as (select g a, g b from generate_series(1, 10) g) select * from c c1 join small s on c1.b = s.id join (select * from c limit 2) c2 on c2.a = s.k',
    SHARING,
  ],
  'share-replicated': [
    'with c as (select * from copied) select * from c a join even e on e.id = a.id union all select * from c a, c b',
    SHARING,
  ],
  'share-two-ctes': [
    'with a as (select * from even), b as (select * from other) select e.id from third e join a on a.id = e.id join b on b.id = e.id union all select count(a.id) from third e join a on a.id = e.id join b on b.id = e.id',
    SHARING,
  ],
  'share-nested-ctes': [
    `${PAIR}, d as (select a.* from c a join c b on a.id = b.k) select count(*) from d x join d y on x.id = y.v`,
    SHARING,
  ],
  'share-skipped-producer': [
    `${PAIR} select a.v from lone l left join c a on a.id = l.id and a.v < l.v union all select count(*) from c group by k`,
    SHARING,
    LOOPS,
  ],
  'share-squelched-producer': [
    'with c as (select * from dim) select a.v from c a join lone l on l.id = a.k and l.v < 9 union all select count(*) from c group by v',
    SHARING,
  ],
  'share-in-loop': [
    `${PAIR} select count(*) from lone l left join (select a.id from c a join c b on a.id = b.k where a.v < 9) x on x.id < l.id`,
    SHARING,
  ],
};
