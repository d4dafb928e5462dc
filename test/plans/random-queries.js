import fc from 'fast-check';

const TABLES = ['even', 'skew', 'lone', 'lone', 'other', 'small', 'ordered', 'copied'];
const SETTINGS = [
  'set enable_hashjoin = on',
  'set join_collapse_limit = 1; set from_collapse_limit = 1',
  'set enable_hashjoin = off; set enable_mergejoin = on',
  'set enable_hashjoin = off; set enable_nestloop = on',
  'set enable_seqscan = off; set enable_sort = off',
];
/** ORCA ignores the planner's settings, and has its own for some of them. */
const ORCA_SETTINGS = [
  SETTINGS[0],
  `${SETTINGS[1]}; set optimizer_join_order = query`,
  SETTINGS[2],
  `${SETTINGS[3]}; set optimizer_enable_hashjoin = off`,
  SETTINGS[4],
];
const SUBPLAN = '(select max(o.v) from third o where o.v = x.v + x.k)';

/** Nested queries over the tables of queries.js. Each level returns id, k and v, and joins do not multiply rows. */
export function randomQueries(seed, numRuns, sharing, optimizer = 'planner') {
  const column = fc.constantFrom('id', 'k', 'v');
  const shapes = (depth) => {
    const table = fc.constantFrom(...TABLES, ...(sharing ? Array(5).fill(['c', 'd']).flat() : []));
    if (depth === 0) return table;
    const input = fc.oneof(table, shapes(depth - 1), shapes(depth - 1));
    const over = (arbitraries, write) =>
      fc.tuple(input, ...arbitraries).map((parts) => `(${write(...parts)})`);
    const join = over(
      [input, fc.constantFrom('', '', 'left', 'left', 'right', 'full'), column],
      (x, y, kind, key) => `select x.id, y.k, x.v from ${x} x ${kind} join ${y} y on x.${key} = y.v`,
    );
    const subplans = [
      `select id, ${SUBPLAN} k, v from % x`,
      `select id, case when v > 1400 then ${SUBPLAN} else k end k, v from % x`,
      `select * from % x where coalesce(${SUBPLAN}, 1) > 0`,
      `select * from % x where v < 1000 or ${SUBPLAN} > 0`,
    ];
    const others = [
      'select min(id) id, min(k) k, v from % x group by v',
      'select id, rank() over (partition by k order by v)::int k, v from % x',
      'select * from % x order by v limit 1000',
      'select * from % x where exists (select from skew s where s.v = x.k)',
    ];
    const unary = (forms) => over([fc.constantFrom(...forms)], (x, form) => form.replace('%', x));
    const union = over([input], (x, y) => `select * from ${x} x union all select * from ${y} y`);
    return fc.oneof(join, join, union, unary(others), sharing ? join : unary(subplans));
  };
  const source = fc.constantFrom(
    ...TABLES.map((name) => `select * from ${name}`),
    'select * from even order by v limit 900',
  );
  const query = fc
    .tuple(
      shapes(3),
      source,
      source,
      fc.constantFrom('', '', 'order by v', 'limit 700'),
      fc.constantFrom(...(optimizer === 'orca' ? ORCA_SETTINGS : SETTINGS)),
    )
    .map(([from, c, d, tail, settings]) => [
      `${sharing ? `with c as (${c}), d as (${d}) ` : ''}select * from ${from} x ${tail}`,
      `${settings}; set gp_cte_sharing = ${sharing}`,
    ]);
  return fc.sample(query, { seed, numRuns, unbiased: true });
}
