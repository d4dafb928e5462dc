// npm run bench [-- NAME...]: each figure beside its baseline. It exits with 1 if one is past its limit.
const BENCHMARKS = [
  'queue',
  'pool',
  'start-up',
  'watching',
  'many-locks',
  'watching-locks',
  'many-sessions',
  'many-tables',
  'busy-day',
  'cluster',
  'dashboard',
  'trace',
  'logs',
  'oracle',
  'mariadb',
  'rehearsal',
];

const names = process.argv.slice(2);
const unknown = names.find((name) => !BENCHMARKS.includes(name));
if (unknown) {
  console.error(`there is no benchmark "${unknown}"; they are ${BENCHMARKS.join(', ')}`);
  process.exit(2);
}

const figure = (number) =>
  Number(number.toPrecision(3)).toLocaleString('en', { maximumSignificantDigits: 3 });
console.log('| Work | Measured | Baseline | Ratio | Limit | Holds |\n| --- | --- | --- | --- | --- | --- |');
let hasMissed = false;
for (const name of names.length > 0 ? names : BENCHMARKS) {
  for (const { what, value, baseline, unit, limit, skipped } of await (await import(`./${name}.js`)).run()) {
    const holds = limit === undefined || value / baseline <= limit;
    hasMissed ||= !skipped && !holds;
    const cells = skipped
      ? [`skipped: ${skipped}`, '', '', '', '']
      : [
          `${figure(value)} ${unit}`,
          `${figure(baseline)} ${unit}`,
          figure(value / baseline),
          limit ?? 'none',
          limit === undefined ? '' : holds ? 'yes' : 'NO',
        ];
    console.log(`| ${[what, ...cells].join(' | ')} |`);
  }
}
process.exit(hasMissed ? 1 : 0);
