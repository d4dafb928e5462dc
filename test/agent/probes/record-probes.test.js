import { expect, onTestFinished, test } from 'vitest';
import { probeObstacle } from '../../../dist/agent/probes/obstacles.js';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { startWaitgraph, waitgraph } from '../../support/cli.js';
import { spansInJson, startReceiver } from '../../support/otlp.js';
import { temporaryFile } from '../../support/recordings.js';
import { needsPrograms, skipUnless, usePostgres } from '../../support/servers.js';
import { openTerminal } from '../../support/terminal.js';

skipUnless(!probeObstacle(), probeObstacle());
needsPrograms('tmux');
const world = usePostgres();

/** Runs a statement, and gives a test of whether a time fell within it. */
async function timed(actor, sql) {
  const before = Date.now();
  await actor.run(sql);
  const after = Date.now();
  return (time) => time >= before - 5 && time <= after + 5;
}

async function briefWait() {
  const holder = await world.stage.session('brief', 'begin', 'lock t');
  const waiter = await (await world.stage.actor('web')).block('select from t');
  await holder.run('commit');
  await waiter.outcome;
  return { holder, waiter };
}

test('probes give a hold its exact times, and a brief wait a span that links to its holder', async () => {
  await createTable(world.stage);
  const path = temporaryFile();
  const receiver = await startReceiver();
  const args = [
    'record',
    world.stage.uri,
    '-o',
    path,
    '--interval',
    '500ms',
    '--stuck-after',
    '0s',
    '--probe-relation',
    't',
    '--otlp',
  ];
  const { child, output, ended } = startWaitgraph(args, receiver.env);
  onTestFinished(() => child.kill());
  await expect.poll(() => output.stderr, { timeout: 60_000 }).toMatch(/^armed[^]*recording to/);

  const a = await world.stage.session('report', 'begin', 'select pg_sleep(0.3)');
  const duringLock = await timed(a, 'lock t');
  const b = await (await world.stage.actor('web')).block('select from t');
  await expect.poll(() => output.stderr).toContain('blocks 1 session');
  const duringCommit = await timed(a, 'commit');
  const { holder, waiter } = await briefWait();
  const find = (spans, name, { pid }) =>
    spans.filter((span) => span.name === name && span.attributes['postgresql.pid'] === pid);
  await expect.poll(() => find(receiver.spans, 'wait lock', waiter)).toHaveLength(1);
  child.kill('SIGINT');
  expect((await ended).status).toBe(0);

  const exported = async (format) => (await waitgraph(['export', path, '--format', format])).stdout;
  for (const spans of [receiver.spans, spansInJson(await exported('otlp-json'))]) {
    const exact = { 'waitgraph.start.precision': 'exact', 'waitgraph.end.precision': 'exact' };
    expect(find(spans, 'hold AccessExclusiveLock', a)).toMatchObject([
      {
        start: expect.toSatisfy(duringLock),
        end: expect.toSatisfy(duringCommit),
        attributes: exact,
        parentId: expect.any(String),
      },
    ]);
    expect(find(spans, 'wait lock', b)).toMatchObject([{ attributes: exact, parentId: expect.any(String) }]);
    const [{ spanId }] = find(spans, 'hold AccessExclusiveLock', holder);
    expect(find(spans, 'wait lock', waiter)).toMatchObject([{ attributes: exact, links: [{ spanId }] }]);
  }
  const arrows = JSON.parse(await exported('perfetto')).traceEvents.filter(({ cat }) => cat === 'blocks');
  expect(arrows.map(({ pid }) => pid).sort()).toEqual([a, b, holder, waiter].map(({ pid }) => pid).sort());

  const terminal = openTerminal(['replay', path, '--at', 'end']);
  await terminal.shows('REPLAY');
  terminal.press('3');
  await terminal.shows(/Seen by probes .* AccessShare on table public.t 2 /);
});

test('the dashboard counts brief waits, and gives a lock its own age', async () => {
  await createTable(world.stage);
  const terminal = openTerminal([world.stage.uri, '--interval', '500ms', '--probe-all']);
  await terminal.shows('Nothing is stuck');
  await briefWait();
  terminal.press('3');
  await terminal.shows(/Seen by probes .* AccessShare on table public.t 1 [\d.]+[um]?s/);
  const a = await world.stage.session('report', 'begin', 'lock t');
  terminal.press('2');
  await terminal.shows(new RegExp(`pid ${a.pid} table public.t AccessExclusive =\\d+m?s`));
  terminal.press('q');
  await terminal.shows('exit status 0');
});
