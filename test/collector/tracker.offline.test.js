import { expect, test } from 'vitest';
import { warmUp } from '../../dist/cli/live/warm-up.js';
import { SpanBuilder } from '../../dist/collector/telemetry/span-builder.js';
import { Tracker } from '../../dist/collector/tracker/tracker.js';
import { linked } from '../../dist/collector/verdict/plain.js';
import { explainPid } from '../../dist/collector/verdict/why.js';
import { readCapture, track } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { eventsOf } from '../../dist/tui/reports/events.js';
import { report } from '../../dist/tui/reports/formats.js';
import { whyReport } from '../../dist/tui/reports/why.js';
import { looksOf, recordLooks, START } from '../support/recordings.js';
import { screen } from '../support/screen.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { assembleReport } from '../../dist/collector/report/assemble.js';

function frozen(value) {
  if (typeof value === 'object' && value !== null && !Object.isFrozen(value))
    Object.values(Object.freeze(value)).forEach(frozen);
  return value;
}

function everythingShownOf(plain) {
  const verdict = linked(plain);
  const pids = verdict.findings.flatMap(({ roots, blocked }) =>
    [roots[0], blocked[0]].flatMap((node) => node?.backend?.pid ?? []),
  );
  const spans = new SpanBuilder({ showQuery: String });
  return [
    ...['text', 'json', 'dot', 'mermaid'].map((format) => report(verdict, { format })),
    ...pids.map((pid) => whyReport(pid, explainPid(verdict, pid), verdict, { format: 'json' })),
    ...['Waits', 'Locks'].map((view) => screen(verdict, { view })),
    [...spans.next(verdict), ...spans.finish()],
  ];
}

test.for(SAMPLES)('the verdicts on $name can be frozen, and survive JSON', ({ name }) => {
  const tracker = new Tracker({ stuckAfter: 0 });
  // Each is frozen before the next look, which therefore cannot change it.
  const updates = readCapture(name).map((look) => frozen(tracker.next(look)));
  for (const update of updates) {
    expect(JSON.parse(JSON.stringify(update.verdict))).toEqual(update.verdict);
    expect(eventsOf(structuredClone(update), String)).toEqual(eventsOf(update, String));
  }
  const { verdict } = updates.at(-1);
  expect(everythingShownOf(JSON.parse(JSON.stringify(verdict)))).toEqual(everythingShownOf(verdict));
});

test('a finding between two tries has its own nodes, and the verdict has only those of its look', () => {
  const looks = [...looksOf(['advisory', 9])];
  const { pid } = looks[0].instances[0].locks.find(({ granted }) => !granted);
  for (const { instances } of [looks[4], looks[5], looks[8]])
    instances[0] = {
      ...instances[0],
      locks: instances[0].locks.filter((lock) => lock.pid !== pid),
      backends: instances[0].backends.map((backend) =>
        backend.pid === pid ? { ...backend, state: 'idle', waitEvent: null } : backend,
      ),
    };
  const verdict = linked(JSON.parse(JSON.stringify(track(looks).at(-1).verdict)));
  const waitIn = (nodes) => nodes.find((node) => (node.backend ?? node).pid === pid).wait;
  expect(verdict.findings).toMatchObject([{ paused: true }]);
  expect(waitIn(verdict.nodes)).toBeNull();
  expect(verdict.nodes.every(({ instance }) => instance === verdict.instances[0])).toBe(true);
  expect(waitIn(verdict.findings[0].blocked)).toMatchObject({ kind: 'lock' });
  expect(waitIn(JSON.parse(report(verdict, { format: 'json' })).nodes)).toMatchObject({ kind: 'lock' });
});

test('an incident has one id in the events and in a report, also on a period that begins within it', async () => {
  const scene = () => [...looksOf(['lock-queue', 20])];
  const [{ id }] = track(scene()).flatMap((update) => eventsOf(update, String));
  const recording = new Recording(recordLooks(scene()));
  for (const period of [{}, { since: new Date(START + 10_000).toISOString() }]) {
    const { incidents } = await assembleReport([recording], [], { showQuery: String, ...period });
    expect(incidents).toMatchObject([{ id }]);
  }
  recording.close();
});

test('a restart during a gap is noticed, and ends the incident', () => {
  const looks = [...looksOf(['lock-queue', 8])];
  const tracker = new Tracker();
  for (const look of looks.slice(0, -1)) tracker.next(look);
  const [instance] = looks.at(-1).instances;
  const identity = instance.identity.replace(/^\d+/, (instance.clock - 500) * 1000);
  const restarted = { ...instance, identity, backends: [], locks: [] };
  const { alerts, incidents } = tracker.next({ ...looks.at(-1), instances: [restarted] }, true);
  expect(alerts).toMatchObject([
    { change: { kind: 'restarted' } },
    { event: 'resolved', lostTo: { kind: 'restarted' } },
  ]);
  expect(incidents).toEqual([]);
});

test('a server with an empty name is linked like any other', () => {
  const [look] = readCapture('lock-queue');
  look.instances[0].server = '';
  const { nodes, instances } = linked(new Tracker({ stuckAfter: 0 }).next(look).verdict);
  expect(nodes[0].instance).toBe(instances[0]);
});

test.for(SAMPLES)("a snapshot's warm-up leaves the first look at $name as it is", ({ name }) => {
  expect(() => warmUp(frozen(readCapture(name)[0]))).not.toThrow();
});
