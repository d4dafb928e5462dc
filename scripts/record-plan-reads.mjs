// Holds statements in mid-run, and records what the agent reads to get their plans, with the engine's own EXPLAIN:
// GPHOME=... WAITGRAPH_PG_DEBUG_BIN=... node scripts/record-plan-reads.mjs
import { readRunningPlan } from '../dist/agent/engines/postgresql/plans/read.js';
import { withMonitor } from '../dist/collector/watch/with-monitor.js';
import { findGreenplum, ScratchGreenplum } from '../dist/samples/scratch-greenplum.js';
import { ScratchPostgres } from '../dist/samples/scratch-postgres.js';
import { Stage } from '../dist/samples/stage.js';
import * as running from '../test/plans/running.js';
import { saveReads, sourceOf, withoutPaths } from '../test/support/recorded-reads.js';

async function record(file, server, tables, queries) {
  try {
    await server.start();
    const stage = await Stage.open(server, 'demo');
    await stage.admin.query(tables);
    const [instance] = (await withMonitor(stage.uris, {}, (monitor) => monitor.next())).instances;
    const actor = await stage.actor('a');
    const statements = {};
    let program;
    for (const [name, query] of Object.entries(queries)) {
      let answers;
      const read = (request) => {
        answers = {};
        const source = sourceOf((question, askHost) => (answers[question] ??= askHost()), process.arch);
        return readRunningPlan(request, source);
      };
      const writers = server instanceof ScratchGreenplum ? await running.writersOf(actor) : [];
      const pause = () => running.pauseWriters(writers);
      const { explain, plan, request } = await running.whileRunning(
        stage,
        instance,
        actor,
        query,
        read,
        pause,
      );
      if (plan.unread) throw new Error(`${name}: ${plan.unread}`);
      const { structs, constants, ...own } = answers;
      program = { structs, constants };
      statements[name] = withoutPaths({ request, explain, answers: own });
    }
    saveReads(file, { program, statements });
  } finally {
    await server.remove();
  }
}

const some = (queries, names, ...settings) =>
  names.map((name) => [[name, ...settings].join(', '), [...queries[name], ...settings]]);

if (process.env.WAITGRAPH_PG_DEBUG_BIN) {
  const names = ['join-filter-case', 'recursive', 'parallel', 'partitions', 'bitmaps', 'values', 'update'];
  const queries = Object.fromEntries(some(running.POSTGRES_QUERIES, names));
  const server = new ScratchPostgres(process.env.WAITGRAPH_PG_DEBUG_BIN);
  await record('plans-postgresql', server, running.POSTGRES_TABLES, queries);
}
if (findGreenplum()) {
  const names = [
    'select-list',
    'two-subplans-case',
    'merging-gather-loop',
    'share-self-join',
    'split-update',
    'partitions',
  ];
  const queries = Object.fromEntries(
    ['off', 'on'].flatMap((orca) => some(running.GREENPLUM_QUERIES, names, `set optimizer = ${orca}`)),
  );
  await record('plans-greenplum', new ScratchGreenplum(findGreenplum()), running.GREENPLUM_TABLES, queries);
}
