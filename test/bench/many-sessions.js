import { Stage } from '../../dist/samples/stage.js';
import { line, MAIN, repeat, runNode, withServer } from './measure.js';

const CONNECTIONS = 2000;
const DATABASES = 200;
const FIRST_FINDINGS = 10;

async function connectMany(stage, count, work) {
  const batch = 20;
  await repeat(count / batch, (round) =>
    Promise.all(Array.from({ length: batch }, (_, index) => work(round * batch + index))),
  );
}

async function longStatements(stage) {
  await connectMany(stage, CONNECTIONS, (index) =>
    stage.session('idle', `select ${index} /* ${'x '.repeat(32_700)} */`),
  );
  const { stdout, megabytes } = await runNode([MAIN, 'snapshot', stage.uri], { withMemory: true });
  if (!/^NOTICE .* connection slots/.test(stdout)) throw new Error(`wrong verdict: ${stdout.slice(0, 200)}`);
  return line(
    'snapshot of 2,000 connections with 64 kB statements: peak memory, to 250 MB',
    megabytes,
    250,
    'MB',
    1,
  );
}

/** The databases that were made last have the most waiters, so the order of their ids is no help. */
async function manyDatabases(first) {
  await repeat(DATABASES, async (index) => {
    const stage = await Stage.open(first.server, `tenant${index}`, 'strategy file_copy');
    await stage.admin.query('create table t()');
    await stage.admin.query('begin; lock t');
    await repeat(index < DATABASES - FIRST_FINDINGS / 2 ? 1 : 2, async () =>
      (await stage.actor('waiter')).start('table t'),
    );
  });
  await first.untilWaiting('Lock', DATABASES + FIRST_FINDINGS / 2);
  const { findings } = JSON.parse((await runNode([MAIN, 'snapshot', '--format', 'json', first.uri])).stdout);
  if (findings.length !== DATABASES) throw new Error(`${findings.length} of ${DATABASES} findings`);
  const unnamed = (some) => some.filter(({ summary }) => !summary.includes('table public.t')).length;
  const what = 'snapshot of 200 databases with waiters: tables shown by id';
  return [
    line(
      `${what}, to the first ${FIRST_FINDINGS} findings`,
      unnamed(findings.slice(0, FIRST_FINDINGS)),
      FIRST_FINDINGS,
      'findings',
      0,
    ),
    line(`${what}, to all findings`, unnamed(findings), DATABASES, 'findings'),
  ];
}

export const run = async () => [
  await withServer({ max_connections: CONNECTIONS + 20, track_activity_query_size: '64kB' }, longStatements),
  ...(await withServer({ max_connections: 2 * DATABASES + 50 }, manyDatabases)),
];
