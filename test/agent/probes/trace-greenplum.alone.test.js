import { beforeEach, expect, test } from 'vitest';
import { analyst } from '../../../dist/samples/greenplum-hangs.js';
import { needsProbes, prober } from '../../support/probes.js';
import { useGreenplum } from '../../support/servers.js';

const JOIN = 'select count(*) from f a join f b on a.id = b.k';

needsProbes();
const world = useGreenplum();
beforeEach(async () => {
  await world.stage.admin.query(
    'create table f(id int, k int) distributed by (id); insert into f select g, g + 1 from generate_series(1, 30000) g; analyze f',
  );
});

test('with no filter, trace shows the squelch of a LIMIT', async () => {
  const trace = await prober().arm('trace', world.stage.uri);
  const a = await analyst(world.stage, 'select * from (select * from f) s where k > random() limit 1');
  await trace.prints(
    new RegExp(`stop +pid ${a.pid} coordinator slice 0  motion 1 to slice 1  \\(squelch\\)`),
  );
  await trace.prints(/eos +pid \d+ seg\d slice 1 {2}motion 1 to slice 0/);
});

test("an application's rows are counted for each pair of executors, though it connects later", async () => {
  const trace = await prober().arm(
    'trace',
    world.stage.uri,
    '--application',
    'analytics',
    '--format',
    'json',
  );
  await world.stage.admin.query(JOIN);
  await analyst(world.stage, JOIN);
  const counts = (kind) =>
    trace.events().filter(({ event, motion, rows }) => event === kind && motion === 1 && rows);
  const total = (kind) => counts(kind).reduce((sum, { rows }) => sum + rows, 0);
  await expect.poll(() => [total('send'), total('recv')]).toEqual([30000, 30000]);
  const who = ({ pid, segment, slice }) => `${pid} ${segment} ${slice}`;
  expect(new Set(counts('send').map(({ peer }) => who(peer)))).toEqual(new Set(counts('recv').map(who)));
  expect(new Set(counts('send').map((event) => `${event.segment} ${event.peer.segment}`)).size).toBe(9);
  const holders = trace
    .events()
    .filter(({ event, object }) => event === 'get' && object === 'table public.f');
  expect(new Set(holders.map(({ segment }) => segment))).toEqual(new Set([-1, 0, 1, 2]));
});

test.each([
  ['send', 1],
  ['recv', 2],
  ['eos', 1],
])('--on-motion %s stops one executor, which the slices show as the root', async (point, slice) => {
  const a = await analyst(world.stage);
  const probes = prober();
  const target = point === 'send' ? ['--application', 'analytics'] : ['--pid', String(a.pid)];
  const hold = await probes.arm(
    'hold',
    world.stage.uri,
    '--on-motion',
    point,
    '--slice',
    String(slice),
    '--segment',
    '1',
    ...target,
  );
  await world.stage.admin.query(JOIN);
  a.start(JOIN);
  await hold.prints(/^holding pid \d+ on seg1/m);
  const roots = async () => {
    const { nodes, findings } = JSON.parse(
      (await probes.run('snapshot', world.stage.uri, '--format', 'json')).stdout,
    );
    return findings.flatMap((finding) => finding.roots.map((id) => nodes.find((node) => node.id === id)));
  };
  await expect.poll(roots).toMatchObject([{ segment: 1, slice }]);
  const { stdout } = await probes.run('snapshot', world.stage.uri);
  expect(stdout).toMatch(new RegExp(`▼ seg1[^]*^slice ${slice} .*stopped`, 'm'));
  await hold.interrupt();
  expect(await a.outcome).toBe(null);
});

test('a lock that is taken through SQL reaches the segments', async () => {
  const hold = prober().start('hold', world.stage.uri, '--relation', 'f');
  await hold.prints(/^holding/m);
  const { rows } = await world.stage.admin.query(
    "select from pg_locks where relation = 'f'::regclass and granted",
  );
  expect(rows).toHaveLength(4);
  await hold.interrupt();
});
