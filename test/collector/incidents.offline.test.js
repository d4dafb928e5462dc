import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { SpanBuilder } from '../../dist/collector/telemetry/span-builder.js';
import { plain } from '../../dist/collector/verdict/plain.js';
import { Incidents } from '../../dist/collector/tracker/incidents.js';
import { WatchLoop } from '../../dist/collector/watch/loop.js';
import { LOOK_GAP_MILLIS, Monitor } from '../../dist/collector/watch/monitor.js';
import { judgeEach, readCapture } from '../../dist/samples/capture.js';

const KINDS = { waiting: 'blocked', stuck: 'blocked', deadlock: 'deadlock' };

/** A look is "down", "-" for no finding, or findings such as "stuck:ab,waiting:c", with a letter for each root. */
function verdictOf(look, takenAt) {
  const instance = { server: 'db', failure: look === 'down' ? 'unavailable' : null };
  const findings = [...look.matchAll(/(\w+):(\w+)/g)].map(([, severity, roots]) => ({
    kind: KINDS[severity],
    key: `${KINDS[severity]} ${roots[0]}`,
    stuck: severity === 'stuck',
    roots: [...roots].map((id) => ({ id, instance })),
    blocked: [],
  }));
  return [
    plain({ takenAt, instances: [instance], nodes: [], background: [], findings, serverChanges: [] }),
    findings,
  ];
}

/** Each change as its look's index, its event, and the number of its incident. */
function changesIn(looks) {
  const [incidents, ids] = [new Incidents(), new Set()];
  return looks
    .split(' ')
    .flatMap((look, index) =>
      incidents
        .next(...verdictOf(look, index))
        .map(({ event, incident: { id } }) => `${index} ${event} #${[...ids.add(id)].indexOf(id) + 1}`),
    );
}

describe('an incident', () => {
  test.for([
    ['opens and resolves once', 'stuck:a stuck:a - - - - -', '0 opened #1, 4 resolved #1'],
    ['outlasts a torn read', 'stuck:a - - stuck:a', '0 opened #1'],
    ['that comes back is another', 'stuck:a - - - stuck:a', '0 opened #1, 3 resolved #1, 4 opened #2'],
    ['stays open out of sight', 'stuck:a - down down down down - - -', '0 opened #1, 8 resolved #1'],
    [
      'changes at once for the worse',
      'waiting:b stuck:b deadlock:ab',
      '0 opened #1, 1 changed #1, 2 changed #1',
    ],
    ['changes when it gains a root', 'stuck:b stuck:ab stuck:ab', '0 opened #1, 1 changed #1'],
    ['does not flap', 'deadlock:ab stuck:a stuck:a deadlock:ab', '0 opened #1'],
    [
      'changes for the better once that lasts',
      'stuck:ab stuck:b stuck:b stuck:b stuck:b',
      '0 opened #1, 3 changed #1',
    ],
    ['that splits goes on as one part', 'stuck:ab stuck:b,stuck:a', '0 opened #1, 1 opened #2'],
    [
      'that merges is not resolved while its root is in the way',
      'stuck:a,stuck:b stuck:ab stuck:ab stuck:ab stuck:ab - - -',
      '0 opened #1, 0 opened #2, 1 changed #1, 7 resolved #1, 7 resolved #2',
    ],
  ])('%s', ([, looks, changes]) => expect(changesIn(looks).join(', ')).toBe(changes));

  test('opens first, resolves last and never out of sight, in any series of looks', () => {
    const look = fc.constantFrom(
      ...'- down waiting:a stuck:a stuck:bc deadlock:ab stuck:a,waiting:b stuck:c'.split(' '),
    );
    const property = fc.property(fc.array(look, { maxLength: 40, size: 'max' }), (looks) => {
      const lives = {};
      for (const change of changesIn([...looks, '- - -'].join(' '))) {
        const [index, event, number] = change.split(' ');
        lives[number] = `${lives[number] ?? ''}${event} `;
        expect(looks[index]).not.toBe('down');
      }
      for (const life of Object.values(lives)) expect(life).toMatch(/^opened (changed )*resolved $/);
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

test('spans stay open while their server is out of sight', () => {
  const looks = readCapture('lock-queue');
  const last = looks.at(-1);
  const lost = { source: 'none', failure: 'unavailable', backends: [], locks: [] };
  for (let second = 1; second <= 5; second++)
    looks.push({ takenAt: last.takenAt + 1000 * second, instances: [{ ...last.instances[0], ...lost }] });
  const spans = new SpanBuilder({ showQuery: String });
  expect(judgeEach(looks).flatMap((verdict) => spans.next(verdict))).toEqual([]);
  expect(spans.finish()).not.toEqual([]);
});

test('the loop looks early when asked, but never within the gap, and once for all who ask', async () => {
  const [{ instances }] = readCapture('advisory');
  const times = [];
  const look = async () => times.push(performance.now()) && structuredClone(instances);
  const loop = new WatchLoop(new Monitor([{ look }]), 3_600_000);
  const ending = new AbortController();
  const verdicts = [];
  const running = (async () => {
    for await (const verdict of loop.verdicts(ending.signal)) verdicts.push(verdict);
  })();
  await expect.poll(() => verdicts.length).toBe(2);
  const answers = await Promise.all([loop.lookNow(), loop.lookNow()]);
  await sleep(LOOK_GAP_MILLIS + 100);
  ending.abort();
  await running;
  expect(answers.map((answer) => verdicts.indexOf(answer))).toEqual([2, 2]);
  expect(times).toHaveLength(3);
  // Node's timers count whole milliseconds.
  expect(Math.min(times[1] - times[0], times[2] - times[1])).toBeGreaterThan(LOOK_GAP_MILLIS - 5);
});
