import { expect, test } from 'vitest';
import { originOf } from '../../../dist/agent/engines/citus/origin.js';
import { ShardNames } from '../../../dist/agent/engines/citus/shards.js';
import { judgeLooks, readCapture } from '../../../dist/samples/capture.js';
import { report } from '../../../dist/tui/reports/formats.js';

/** The verdict on the captured deadlock across two workers, with a change to each of its looks. */
function altered(change = () => undefined) {
  const looks = readCapture('cross-worker');
  looks.forEach(change);
  return judgeLooks(looks);
}
const backendsIn = ({ instances }) => instances.flatMap(({ backends }) => backends);
const sessionNamed = (look, name) => backendsIn(look).find(({ application }) => application === name);
const connectionsOf = (look, name) =>
  backendsIn(look).filter((backend) => originOf(backend)?.pid === sessionNamed(look, name).pid);
const [before] = readCapture('cross-worker');

test.for([
  ['as captured', () => undefined],
  ['with SQL alone', (look) => backendsIn(look).forEach((backend) => delete backend.process)],
  [
    'with a coordinator that is not in its own list of nodes',
    (look) => {
      for (const backend of backendsIn(look).filter(originOf))
        backend.application = backend.application.replace('gpid=1', 'gpid=99999999');
    },
  ],
])("the deadlock names the users' backends and the distributed table, %s", ([, change]) => {
  const verdict = altered(change);
  expect(verdict.headline).toMatch(
    /^Pid \d+ \(checkout\) and pid \d+ \(billing\) wait for each other across nodes, over .* public\.t\.$/i,
  );
  const [{ remedies, engineResponse }] = verdict.findings;
  expect(engineResponse).toMatch(/^Citus will not detect this/);
  expect(remedies[0]).toMatchObject({
    frees: 1,
    action: { kind: 'cancel', pid: sessionNamed(before, 'billing').pid, server: before.instances[0].server },
  });
  expect(report(verdict, { format: 'text' })).toMatch(/connection to worker [^]* in shard \d+/);
});

test("the detector that counts is that of the sessions' own node", () => {
  const responseWithDetectorOn = (node) =>
    altered((look) => (look.instances[node].engine.globalDetectorPeriodMillis = 2000)).findings[0]
      .engineResponse;
  expect(responseWithDetectorOn(0)).toMatch(/should cancel one of them within 2s/);
  expect(responseWithDetectorOn(1)).toMatch(/will not detect/);
});

test('a command says where to run it, if that is not the node that was named', () => {
  const [coordinator, worker] = before.instances.map(({ server }) => server);
  const verdict = altered((look) => look.instances.forEach((instance) => (instance.cluster = worker)));
  expect(report(verdict, { format: 'text' })).toContain(`as a superuser on ${coordinator}:`);
  expect(report(altered(), { format: 'text' })).toContain('as a superuser:');
});

test('a connection that is older than the backend with its pid is not part of that session', () => {
  const verdict = altered((look) =>
    connectionsOf(look, 'billing').forEach((one) => (one.startedAt -= 60_000)),
  );
  expect(verdict.findings.map(({ kind }) => kind)).not.toContain('deadlock');
});

test('workers that cannot be read leave a blind spot, and no client is blamed', () => {
  const verdict = altered((look) => {
    const blindSpots = [{ what: 'cannot be read', fix: 'check it' }];
    for (const worker of look.instances.slice(1))
      Object.assign(worker, { source: 'none', failure: 'rejected', backends: [], locks: [], blindSpots });
  });
  expect(verdict.findings).toEqual([]);
  expect(verdict.status).not.toBe('ok');
});

test('it is judged the same beside a Greenplum cluster', () => {
  const greenplum = readCapture('cross-segment');
  const verdict = altered((look, index) => look.instances.push(...greenplum[index].instances));
  const alone = [altered(), judgeLooks(greenplum)];
  expect(verdict.findings.map(({ summary }) => summary).sort()).toEqual(
    alone.map(({ headline }) => headline).sort(),
  );
  expect(verdict.queries).toHaveLength(alone[1].queries.length);
});

test('a number at the end of a name is left alone until the metadata says that it is a shard', () => {
  const lock = { tag: 'relation/5/16400///////', type: 'relation', object: 'table public.events_2024' };
  const copy = { ...lock };
  new ShardNames().rename(copy);
  expect(copy).toEqual(lock);
});
