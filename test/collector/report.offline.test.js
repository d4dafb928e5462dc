import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { gzipSync } from 'node:zlib';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { Recording } from '../../dist/collector/recording/reader.js';
import { assembleReport } from '../../dist/collector/report/assemble.js';
import { queryShower } from '../../dist/collector/text/redact.js';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { postMortemHtml } from '../../dist/tui/reports/post-mortem-html.js';
import { postMortemJson } from '../../dist/tui/reports/post-mortem-json.js';
import { postMortemText } from '../../dist/tui/reports/post-mortem-text.js';
import { looksOf, recordLooks, START, temporaryFile } from '../support/recordings.js';

// Scratch servers wrote these logs: `night.*` of the scenes in support/night.js.
const log = (name) => fileURLToPath(new URL(`../logs/${name}`, import.meta.url));
const NIGHT = readFileSync(log('night.log'), 'utf8');
const PREFIX = /^(\S+) ([\d:]+)(\.\d+) UTC \[(\d+)\] user=(.*?),db=(.*?),app=(\S*) /gm;

function saved(content) {
  const path = temporaryFile('server.log');
  writeFileSync(path, content);
  return path;
}

const assembled = (logs, options, recordings = []) =>
  assembleReport(recordings, [logs].flat(), { showQuery: queryShower(false), ...options });
const reported = async (...args) => JSON.parse(postMortemJson(await assembled(...args)));
const outline = ({ incidents }) =>
  incidents.map(({ kind, roots, sessions, ending }) => [
    kind,
    roots.map(({ pid }) => pid),
    sessions,
    ending.kind,
  ]);
const OUTLINE = [
  ['blocked', [20779], 7, 'released'],
  ['contended', [], 5, 'drained'],
  ['deadlock', [22576, 22575], 2, 'deadlock-broken'],
];

describe('a log', () => {
  test("costs what the server's own messages add up to", async () => {
    const report = await reported(log('night.log'));
    const waits = [...NIGHT.matchAll(/(?:acquired|detected deadlock).* after ([\d.]+) ms/g)];
    expect(outline(report)).toEqual(OUTLINE);
    expect(report.time.sessionSeconds).toBeCloseTo(
      waits.reduce((sum, [, ms]) => sum + ms / 1000, 0),
      1,
    );
  });

  const half = NIGHT.indexOf('2026-12-31 11:22:14.118');
  test.for([
    ['as csvlog', () => log('night.csv')],
    ['as jsonlog', () => log('night.jsonl')],
    ['in gzip', () => saved(gzipSync(NIGHT))],
    ['saved on Windows', () => saved(`\ufeff${NIGHT.replaceAll('\n', '\r\n')}`)],
    [
      'rotated in mid-wait, and named out of order',
      () => [saved(NIGHT.slice(half)), saved(''), saved(NIGHT.slice(0, half))],
    ],
    ['in three formats at once', () => ['night.log', 'night.csv', 'night.jsonl'].map(log)],
  ])('is reported alike %s', async ([, paths]) => {
    expect((await reported(paths())).incidents).toEqual((await reported(log('night.log'))).incidents);
  });

  test.for([
    '$1 $2 UTC:10.0.0.7(5123):$5@$6:[$4]:',
    '$4 $1 $2$3 +02 ',
    '$1 $2 UTC [$4]: [7-1] ',
    '$1 $2$3 UTC ',
    '[$4] ',
    '',
  ])('is read with the prefix "%s"', async (prefix) =>
    expect(outline(await reported(saved(NIGHT.replace(PREFIX, prefix))))).toEqual(OUTLINE),
  );

  test('joins the tries of a migration that times out, and reads the zone', async () => {
    const { incidents } = await reported(log('rds.log'));
    expect(incidents).toMatchObject([
      {
        startedAt: expect.stringContaining('T11:44:5'),
        roots: [{ pid: 1580 }],
        ending: { text: '3 waits hit lock_timeout.' },
      },
    ]);
  });

  test('names the query that held up a standby', async () => {
    expect((await reported(log('standby.log'))).incidents).toMatchObject([
      {
        roots: [{ pid: 2178, statement: 'select pg_sleep(?), ? from orders' }],
        ending: { kind: 'root-cancelled' },
      },
    ]);
  });

  test("has Greenplum's deadlocks and lock timeouts", async () => {
    const report = await reported(log('greenplum.csv'));
    expect(outline(report)).toEqual([
      ['deadlock', [2765, 2737], 1, 'deadlock-broken'],
      ['blocked', [], 1, 'waiters-left'],
    ]);
    expect(report.notes[0]).toContain('ignores log_lock_waits');
  });

  test('does not accuse holders whose modes it does not give', async () => {
    const shared = NIGHT.replaceAll('AccessExclusiveLock', 'ShareLock').replaceAll(
      'lock: 20779.',
      'lock: 20779, 7.',
    );
    const [{ summary, roots }] = (await reported(saved(shared))).incidents;
    expect([summary, ...roots.map(({ suspect }) => suspect)]).toEqual([
      expect.stringMatching(/^One or more of/),
      true,
      true,
    ]);
  });

  test('is charged only within the period', async () => {
    const { incidents } = await reported(log('night.log'), {
      since: '11:22:10Z',
      until: '2026-12-31T11:22:12.000Z',
    });
    expect(incidents).toMatchObject([{ sessionSeconds: 14, ending: { kind: 'ongoing' } }]);
  });

  test.for(['night.log', 'night.csv', 'night.jsonl', 'rds.log', 'standby.log', 'greenplum.csv'])(
    'shows no literal of %s, wherever it is cut',
    async (name) => {
      const text = readFileSync(log(name), 'utf8');
      const [first, last] = [text.indexOf('hunter2'), text.lastIndexOf('hunter2')];
      for (const content of [text, text.slice(0, first + 7), text.slice(0, last + 7)]) {
        const report = await assembled(saved(content));
        for (const write of [postMortemText, postMortemJson, postMortemHtml])
          expect(write(report)).not.toContain('hunter2');
      }
    },
  );

  test('that cannot be used gets a message with the cause', async () => {
    const quiet = NIGHT.split('\n').slice(0, 5).join('\n');
    expect((await reported(saved(quiet))).notes[0]).toContain('log_lock_waits');
    const german = `${quiet}\n2026-12-31 11:22:32.352 UTC [7] FEHLER:  Verklemmung (Deadlock) entdeckt\n`;
    await expect(reported(saved(german))).rejects.toThrow('lc_messages');
    await expect(reported(saved(Buffer.from(`\ufeff${NIGHT}`, 'utf16le')))).rejects.toThrow('UTF-16');
    await expect(reported(saved('id,name\n1,a\n'))).rejects.toThrow('neither a recording nor a server log');
  });
});

describe('a recording', () => {
  function opened(looks) {
    const recording = new Recording(recordLooks(looks));
    onTestFinished(() => recording.close());
    return recording;
  }

  test('is sought in, and charged only within the period', async () => {
    const emptied = (look) => ({
      ...look,
      instances: look.instances.map((each) => ({ ...each, backends: [], locks: [] })),
    });
    const looks = [...looksOf(['lock-queue', 40], ['lock-queue', 15])];
    const recording = opened(looks.map((look, second) => (second < 40 ? emptied(look) : look)));
    const entries = vi.spyOn(recording, 'entries');
    const { incidents, startedAt } = await reported([], { since: '-10s', until: '2040-01-01' }, [recording]);
    expect(Date.parse(startedAt)).toBe(START + 44_000);
    expect(incidents).toMatchObject([{ kind: 'blocked', sessionSeconds: 20, ending: { kind: 'ongoing' } }]);
    expect(Math.min(...entries.mock.calls.map(([from]) => from))).toBeGreaterThan(0);
  });

  test.for([
    ['full-pool', 30],
    ['pool-behind-lock', 12],
  ])('of %s charges the clients that queue in the pooler', async ([name, sessions]) => {
    expect(judgeLooks(readCapture(name)).waiting).toBe(sessions);
    const { incidents } = await reported([], {}, [opened(readCapture(name))]);
    expect(incidents).toMatchObject([{ kind: 'blocked', sessions }]);
  });

  test.for([
    [{ since: '1h' }, 'write +1h'],
    [{ since: '+2s', until: '+1s' }, '--since is after --until'],
    [{ since: '2040-01-01' }, 'nothing is in that period'],
  ])('refuses the period %o', async ([period, message]) => {
    await expect(reported([], period, [opened(looksOf(['lock-queue', 3]))])).rejects.toThrow(message);
  });
});
