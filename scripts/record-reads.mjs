// Stages hangs on a scratch Greenplum 6, and records what the agent reads from their processes:
// GPHOME=... node scripts/record-reads.mjs [NAME...]
import { withMonitor } from '../dist/collector/watch/with-monitor.js';
import { createTables, GREENPLUM_SAMPLES, MOTION_DEADLOCK } from '../dist/samples/greenplum-hangs.js';
import { scratchServerFor } from '../dist/samples/index.js';
import { settledVerdict, Stage } from '../dist/samples/stage.js';
import { recordReads, saveReads, withoutPaths } from '../test/support/recorded-reads.js';

const OVER_TCP = {
  name: 'motion-deadlock-tcp',
  engine: 'Greenplum',
  finding: 'deadlock',
  async stage(stage) {
    await createTables(stage);
    // Socket buffers take megabytes.
    await stage.admin.query(
      'insert into facts select facts.* from facts, small; insert into lookup select lookup.* from lookup, small',
    );
    const a = await stage.actor('tcp', { options: '-c gp_interconnect_type=tcp' });
    (await a.run('set optimizer = off')).start(MOTION_DEADLOCK);
  },
};

/** What the engine itself says of the statement that hangs, for the tests to compare with. */
async function explain(stage, { instances }) {
  const { query } = instances[0].backends.find(({ state }) => state === 'active');
  await stage.admin.query('set optimizer = off; set gp_cte_sharing = on');
  return (await stage.admin.query(`explain ${query}`)).rows.map((row) => row['QUERY PLAN']);
}

async function record(sample) {
  const server = scratchServerFor(sample);
  if (!server) throw new Error('set GPHOME to an installation of Greenplum 6 with its symbols');
  try {
    await server.start();
    const stage = await Stage.open(server, 'demo');
    await sample.stage(stage);
    await withMonitor(stage.uris, { stuckAfter: 0 }, async (monitor) => {
      const { findings } = await settledVerdict(monitor, sample);
      if (findings[0]?.kind !== sample.finding) throw new Error(`${sample.name} did not settle`);
      const reads = withoutPaths(recordReads(monitor.looks));
      saveReads(sample.name, { ...reads, explain: await explain(stage, monitor.looks.at(-1)) });
    });
  } finally {
    await server.remove();
  }
}

const names = process.argv.slice(2);
for (const sample of [...GREENPLUM_SAMPLES, OVER_TCP])
  if (names.length === 0 || names.includes(sample.name)) await record(sample);
