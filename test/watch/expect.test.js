import { beforeEach, describe, expect, test } from 'vitest';
import { snapshot } from '../../dist/index.js';
import { parseExpectations } from '../../dist/collector/verdict/read-expectations.js';
import { captureFile } from '../../dist/samples/capture.js';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { waitgraph } from '../support/cli.js';
import { temporaryFile } from '../support/recordings.js';
import { usePostgres } from '../support/servers.js';
import { rulesFile, scrape, startWatch, valueOf } from '../support/watching.js';

const LEADER = { application: 'scheduler', object: 'advisory lock 42' };
const LOCK = 'select pg_advisory_lock(42)';

describe('on a server', () => {
  const world = usePostgres();
  beforeEach(async () => {
    await createTable(world.stage);
    await world.stage.session('scheduler', LOCK);
    await (await world.stage.actor('scheduler')).block(LOCK);
  });
  const judged = (...rules) => snapshot(world.stage.uri, { stuckAfterMillis: 0, expect: rules });

  test("a standby scheduler's wait is stuck until a rule names it, and is then listed", async () => {
    const run = (...more) =>
      waitgraph(['snapshot', world.stage.uri, '--stuck-after=0', '--fail-on=stuck', ...more]);
    const [plain, expected] = await Promise.all([
      run(),
      run('--expect', rulesFile(`\ufeff${JSON.stringify([LEADER], null, 2).replaceAll('\n', '\r\n')}`)),
    ]);
    expect([plain.status, expected.status]).toEqual([3, 0]);
    expect(expected.stdout).toMatch(/^OK [^]*BLOCKED for .*, as expected {2}pid \d+ \(scheduler\)/);
    expect(await judged(LEADER)).toMatchObject({
      status: 'ok',
      findings: [{ expected: true, stuck: false }],
    });
    expect((await judged({ ...LEADER, object: 'advisory lock 4' })).status).toBe('stuck');
    expect((await judged({ ...LEADER, user: 'app_*' })).status).toBe('stuck');
  });

  test('long work and rows can be named too, and what no rule names keeps the headline', async () => {
    const { stage } = world;
    const [, other] = [await stage.actor('analyst_1'), await stage.actor('other')].map((actor) =>
      actor.start('select pg_sleep(600)'),
    );
    await stage.session('batch', 'begin', 'update t set v = 1 where id = 1');
    await (await stage.actor('queue')).block('update t set v = 2 where id = 1');
    const { status, headline, findings, notices } = await judged(
      LEADER,
      { application: 'analyst_*' },
      { object: 'table public.t' },
    );
    expect([
      status,
      findings.map(({ expected }) => expected),
      notices.map(({ expected }) => expected),
    ]).toEqual(['notice', [true, true], [undefined, true]]);
    expect(headline).toContain(`pid ${other.pid} (other)`);
  });

  test('watch tells of it only while it holds up a session that no rule describes', async () => {
    const { stage } = world;
    const [port, path, rules] = [await freePort(), temporaryFile(), rulesFile([LEADER])];
    const guard = rulesFile([{ action: 'terminate', application: 'scheduler', blocking: 1, for: '0' }]);
    const watcher = await startWatch([
      stage.uri,
      '--stuck-after=0',
      '--expect',
      rules,
      '--metrics',
      port,
      '-o',
      path,
      '--guard',
      guard,
      '--dry-run',
    ]);
    const figures = async () => {
      const page = await scrape(port);
      return ['waiters', 'incidents', 'blocked_sessions', 'wait_longest', 'notices'].map((name) =>
        valueOf(page, `waitgraph_${name}`),
      );
    };
    await expect.poll(figures).toEqual([1, 0, 0, 0, 0]);
    expect(watcher.story()).toEqual([]);

    const web = await (await stage.actor('web')).block(LOCK);
    await expect.poll(watcher.story).toContain('opened stuck');
    await stage.admin.query('select pg_cancel_backend($1)', [web.pid]);
    await expect.poll(() => watcher.events().at(-1).event).toBe('resolved');
    expect(await figures()).toEqual([1, 0, 0, 0, 0]);
  });
});

describe('in a recording', () => {
  const run = (command, name, rules) =>
    waitgraph([
      command,
      ...(command === 'snapshot' ? ['--from'] : []),
      captureFile(name),
      '--format=json',
      '--expect',
      rulesFile(rules),
    ]);

  test('a wait is marked in a verdict and in the report', async () => {
    const rules = [{ application: 'scheduler' }];
    expect(JSON.parse((await run('snapshot', 'advisory', rules)).stdout)).toMatchObject({
      status: 'ok',
      findings: [{ expected: true }],
    });
    expect(JSON.parse((await run('report', 'advisory', rules)).stdout).incidents).toMatchObject([
      { expected: true },
    ]);
  });

  test('a deadlock is never expected, and neither is a wait that holds up another', async () => {
    expect(JSON.parse((await run('snapshot', 'deadlock', [{ user: '*' }])).stdout).status).toBe('deadlock');
    expect(
      JSON.parse((await run('snapshot', 'lock-queue', [{ application: 'migration' }])).stdout).findings[0]
        .expected,
    ).toBeUndefined();
  });

  test('a bad file is refused with its name', async () => {
    expect(await run('report', 'advisory', [{ app: 'x' }])).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(/guard\.json: rule 1: unknown key "app"/),
    });
  });
});

test.for([
  ['[{}]', /rule 1: it must name/],
  ['{"user": "x"}', /a list of rules/],
  ['[{"user": "x"}, {"user": " x"}]', /rule 2: user must not start/],
  ['[{"user": "x", "user": "y"}]', /given twice/],
  ['[{"object": 42}]', /object must be a name in quotes/],
  ['[{"user": "x"},]', /not JSON/],
])('the rules %s are refused', ([text, cause]) => {
  expect(() => parseExpectations(text)).toThrow(cause);
});
