import { once } from 'node:events';
import { createServer } from 'node:net';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { snapshot, watch } from '../../dist/index.js';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';
import { usePostgres } from '../support/servers.js';

const LIBRARY = new URL('../../dist/index.js', import.meta.url);

/** Runs the code in a program of its own, which must end by itself and find its process as it was. */
function runProgram(code) {
  const main = join(temporaryDirectory(), 'program.mjs');
  writeFileSync(
    main,
    `import assert from 'node:assert';
    const state = () => [{ ...process.env }, process.title, process.exitCode, process.listenerCount('SIGINT')];
    const handles = () => process.getActiveResourcesInfo().filter((kind) => /TCP|Process|Pipe/.test(kind));
    const before = [state(), handles()];
    const { snapshot, watch } = await import(${JSON.stringify(LIBRARY)});
    ${code};
    await new Promise((resolve) => setTimeout(resolve, 200));
    assert.deepEqual([state(), handles()], before);`,
  );
  return waitgraph([], { CI: 'true', OTEL_LOG_LEVEL: 'debug' }, { main, timeout: 30_000 });
}

describe('the library', () => {
  const world = usePostgres();
  async function stageQueue() {
    const holder = await world.stage.session('holder', 'create table t (a text)', 'begin', 'lock t');
    const waiter = await (await world.stage.actor('waiter')).block("select from t where a = 'private'");
    return { holder, waiter };
  }

  test('snapshot gives what the command prints', async () => {
    await stageQueue();
    const timeless = (report) =>
      JSON.stringify(report).replace(/\d{4}-\d\d-\d\dT[\d:.]+Z|\b[\d.]+ ?m?s\b/g, '');
    const { stdout } = await waitgraph(['snapshot', world.stage.uri, '--format=json', '--stuck-after=0s']);
    const report = await snapshot([world.stage.uri], { stuckAfterMillis: 0 });
    expect(report).toStrictEqual(JSON.parse(JSON.stringify(report)));
    expect(report.status).toBe('stuck');
    expect(timeless(report)).toBe(timeless(JSON.parse(stdout)));
    expect(timeless(report)).not.toContain('private');
    expect(timeless(await snapshot(world.stage.uri, { keepLiterals: true }))).toContain("'private'");
  });

  test('watch follows a queue once it is stuck, until it resolves', async () => {
    const { holder, waiter } = await stageQueue();
    const events = [];
    for await (const event of watch([world.stage.uri], { intervalMillis: 500, stuckAfterMillis: 4000 })) {
      events.push(event);
      if (event.event === 'resolved') break;
      if (event.finding.stuck) await holder.run('commit');
    }
    expect(events.map(({ event, text }) => `${event} ${text}`)).toEqual(
      ['opened STUCK on \\S+', 'resolved RESOLVED on \\S+ after \\d+s'].map((start) =>
        expect.stringMatching(`^${start}: pid ${holder.pid} .* blocks 1 session on table public.t.$`),
      ),
    );
    for (const { id, time, nodes, finding } of events) {
      expect([id, new Date(time).toISOString()]).toEqual([events[0].id, time]);
      expect(nodes.map(({ pid }) => pid)).toEqual([holder.pid, waiter.pid]);
      expect([...finding.roots, ...finding.blocked]).toEqual(nodes.map((node) => node.id));
      expect(nodes[1].query).toBe('select from t where a = ?');
    }
    expect(events.map(({ finding }) => finding.remedies.some(({ commands }) => commands.length > 0))).toEqual(
      [true, false],
    );
  });

  test.for([
    ['a snapshot', 'assert.equal((await snapshot([uri])).findings.length, 1)'],
    ['a snapshot through an agent', 'await snapshot([uri], { agentCommand: `${process.execPath} {agent}` })'],
    ['a snapshot of no server', "assert.equal((await snapshot([absent])).status, 'no-connection')"],
    ['a break', 'for await (const event of watch([uri], { stuckAfterMillis: 0 })) break'],
    [
      "the caller's error",
      "await assert.rejects(async () => { for await (const event of watch([uri], { stuckAfterMillis: 0 })) throw new Error('mine'); }, /mine/)",
    ],
    [
      'an abort between events',
      'const end = new AbortController(); await watch([uri], { signal: end.signal, stuckAfterMillis: 0 }).next(); end.abort()',
    ],
    [
      'an abort before the start',
      'for await (const event of watch([uri], { signal: AbortSignal.abort() })) assert.fail()',
    ],
    [
      'an abort while a server is silent',
      'for await (const event of watch([silent], { signal: AbortSignal.timeout(300) })) assert.fail()',
    ],
    ['a refusal', "await assert.rejects(watch([uri.replace('/test', '/absent')]).next(), /does not exist/)"],
    [
      'a bad server',
      "await assert.rejects(snapshot([uri, undefined]), /must be a string/); await assert.rejects(snapshot([uri, 'hots=x']), /hots/)",
    ],
    [
      'a bad option',
      'await assert.rejects(watch([uri], { intervalMillis: 1 }).next(), /intervalMillis must be/)',
    ],
  ])('leaves nothing open, changed or printed after %s', async ([, code]) => {
    await stageQueue();
    const mute = createServer((socket) => socket.resume().on('error', () => undefined)).listen(
      0,
      '127.0.0.1',
    );
    onTestFinished(() => void mute.close());
    await once(mute, 'listening');
    const servers = [
      world.stage.uri,
      ...[await freePort(), mute.address().port].map((port) => `host=127.0.0.1 port=${port}`),
    ];
    expect(await runProgram(`const [uri, absent, silent] = ${JSON.stringify(servers)}; ${code}`)).toEqual({
      status: 0,
      stdout: '',
      stderr: '',
    });
  });
});
