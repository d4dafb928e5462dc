// Runs queries on a scratch Greenplum, and compares what hangs with what the plan checker flags.
//   node test/plans/record.js              the queries of queries.js; rewrites recorded.json
//   node test/plans/record.js SEED COUNT   random queries, half of them with shared scans
// With --orca, ORCA plans them, and the file is recorded-orca.json. --keep FILE names another file.
import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { checkPlan } from '../../dist/collector/plans/check.js';
import { readPlans } from '../../dist/collector/plans/read.js';
import { findGreenplum, ScratchGreenplum } from '../../dist/samples/scratch-greenplum.js';
import { QUERIES, TABLES } from './queries.js';
import { randomQueries } from './random-queries.js';
import { trial } from './trial.js';

if (!findGreenplum()) throw new Error('set GPHOME to a Greenplum 6 installation');
const { values, positionals } = parseArgs({
  options: { orca: { type: 'boolean' }, keep: { type: 'string' } },
  allowPositionals: true,
});
const [seed, count] = positionals.map(Number);
const optimizer = values.orca ? 'orca' : 'planner';
const queries = count
  ? [false, true].flatMap((sharing) => randomQueries(seed, count / 2, sharing, optimizer))
  : QUERIES;
const file =
  values.keep ?? (!count && new URL(`recorded${values.orca ? '-orca' : ''}.json`, import.meta.url));

function verdictOf(lines) {
  const { hazards, notes } = checkPlan(readPlans(lines.join('\n'))[0]);
  return hazards.length > 0 ? 'hazard' : notes[0]?.level === 'undecided' ? 'undecided' : 'none';
}

const server = new ScratchGreenplum(findGreenplum());
const recorded = {};
const tally = {};
try {
  await server.start();
  await (await server.connect()).query(TABLES);
  for (const [name, query] of Object.entries(queries)) {
    const { outcome, plain, verbose } = (recorded[name] = await trial(server.uri(), query, optimizer).catch(
      (error) => ({
        outcome: `cannot be planned: ${error.message}`,
      }),
    ));
    const row = plain ? `${outcome}; VERBOSE: ${verdictOf(verbose)}; plain: ${verdictOf(plain)}` : outcome;
    if (file) writeFileSync(file, `${JSON.stringify(recorded, null, 2)}\n`);
    tally[row] = (tally[row] ?? 0) + 1;
    if (outcome !== 'finishes' && !row.includes('VERBOSE: hazard'))
      console.log(`${row}\n  ${query.join('; ')}`);
  }
} finally {
  await server.remove();
}
console.table(tally);
