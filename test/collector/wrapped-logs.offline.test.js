import { readdirSync } from 'node:fs';
import { gunzipSync, gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { InputError } from '../../dist/agent/errors.js';
import { assembleReport } from '../../dist/collector/report/assemble.js';
import { postMortemText } from '../../dist/tui/reports/post-mortem-text.js';
import { countsOf, reportOnLogs, saved, storedLog } from '../support/log-reports.js';
import { SECRET } from '../support/night.js';
import { LINE_WRAPPERS, linesOf, ofCloudNativePg, STDERR_WRAPPERS } from '../support/wrapped-logs.js';

const [NIGHT, CSV, JSONLOG] = ['log', 'csv', 'jsonl'].map((ending) => storedLog(`night.${ending}`));
const WRAPPERS = { ...LINE_WRAPPERS, ...STDERR_WRAPPERS };
const compose = LINE_WRAPPERS['docker compose logs'];
const cloudNativePg = ofCloudNativePg(JSONLOG, 'db-1');
const incidentsIn = async (logs) => (await reportOnLogs(logs, true)).incidents;
const expectSame = async (logs, plain) => expect(await incidentsIn(logs)).toEqual(await incidentsIn(plain));
const byTurns = (...logs) =>
  logs
    .flatMap((log) =>
      log
        .trim()
        .split('\n')
        .map((line, index) => ({ line, index })),
    )
    .sort((a, b) => a.index - b.index)
    .map(({ line }) => `${line}\n`)
    .join('');

describe('a wrapped log has the incidents of the plain one', () => {
  test.for(Object.keys(WRAPPERS))('%s', async (form) => {
    const wrapped = WRAPPERS[form](NIGHT, 'db-1');
    expect(await incidentsIn(NIGHT)).toHaveLength(3);
    await expectSame(wrapped, NIGHT);
    await expectSame(
      gzipSync(`Attaching to db-1\nERROR: see below\n\n${wrapped}`.replaceAll('\n', '\r\n')),
      NIGHT,
    );
  });

  test.for(Object.keys(WRAPPERS))('%s, with each line in colour', async (form) => {
    await expectSame(WRAPPERS[form](NIGHT, 'db-1').replace(/.+/g, '\x1b[1;32m\x1b[K$&\x1b[m'), NIGHT);
  });

  test.for(Object.keys(WRAPPERS))('%s, or is refused, if its lines end with CR alone', async (form) => {
    for (const log of form in LINE_WRAPPERS ? [NIGHT, CSV, JSONLOG] : [NIGHT]) {
      const withCr = WRAPPERS[form](log, 'db-1').replaceAll('\n', '\r');
      for (const file of [withCr, withCr.replace('\r', '\n')]) {
        const answer = await incidentsIn(file).catch(String);
        expect(answer).toEqual(
          Array.isArray(answer) ? await incidentsIn(log) : expect.stringContaining('CR alone'),
        );
      }
    }
  });

  test.for(Object.keys(LINE_WRAPPERS))('csvlog and jsonlog in %s', async (form) => {
    for (const log of [CSV, JSONLOG]) await expectSame(WRAPPERS[form](log, 'db-1'), log);
  });

  test.for(Object.keys(WRAPPERS))('%s, with statements that look like messages', async (form) => {
    const planted = storedLog('planted.log');
    await expectSame(WRAPPERS[form](planted, 'db-1'), planted);
  });

  const inRuntime = (line) =>
    line
      .match(/.{1,600}/g)
      .map((part, at, all) => `2026-12-31T11:22:00Z stdout ${at < all.length - 1 ? 'P' : 'F'} ${part}`);
  test.for([
    ['as it is', cloudNativePg],
    ['the newest first', cloudNativePg.toReversed()],
    ['through jq', cloudNativePg.map((line) => JSON.stringify(JSON.parse(line), null, 2))],
    ["in a runtime's file", cloudNativePg.flatMap(inRuntime)],
    ['in Cloud Logging', cloudNativePg.map((line) => `{"jsonPayload":${line},"resource":{}}`)],
  ])('CloudNativePG, %s', ([, lines]) => expectSame(`${lines.join('\n')}\n`, JSONLOG));

  test('an export of many blocks, with the newest first', async () => {
    const quiet = '2026-12-31 11:22:12.000 UTC [9] user=,db=,app= LOG:  checkpoint starting: time\n';
    const at = NIGHT.indexOf('2026-12-31 11:22:14.118');
    const long = NIGHT.slice(0, at) + quiet.repeat(25_000) + NIGHT.slice(at);
    await expectSame(WRAPPERS['Cloud SQL'](long, 'db').trim().split('\n').reverse().join('\n'), NIGHT);
  });

  test.for(Object.keys(WRAPPERS))('%s, given together with the plain one', async (form) => {
    const report = await reportOnLogs([CSV, WRAPPERS[form](NIGHT, 'db-1')]);
    expect(report.incidentCount).toBe(3);
  });
});

test.for(Object.keys(WRAPPERS))('%s shows no literal, wherever a stretch is cut out of it', async (form) => {
  const wrapped = WRAPPERS[form](NIGHT.slice(NIGHT.indexOf('2026-12-31 11:22:28')), 'db-1');
  const cuts = fc.sample(fc.tuple(fc.nat(wrapped.length), fc.nat(300)), {
    seed: 1,
    numRuns: Number(process.env.LOG_CUTS ?? 8),
  });
  for (const [at, length] of cuts) {
    const shown = await reportOnLogs(wrapped.slice(0, at) + wrapped.slice(at + length)).then(
      JSON.stringify,
      (error) => {
        expect(error).toBeInstanceOf(InputError);
        return error.message;
      },
    );
    expect(shown, `${length} characters at ${at}`).not.toContain(SECRET);
  }
});

test('an entry that is no JSON is left out, with a note', async () => {
  const report = await reportOnLogs(cloudNativePg.with(2, cloudNativePg[2].slice(0, 200)).join('\n'));
  expect([report.incidentCount, report.notes.join()]).toEqual([3, expect.stringContaining('not valid JSON')]);
});

describe('what a server sent to syslog has the incidents of its own file', () => {
  // rsyslog 8.2302 and the journal of systemd 252 wrote these, with the server's two settings for syslog on and off.
  const names = readdirSync(new URL('../logs/syslog', import.meta.url)).filter(
    (name) => !name.includes('.log'),
  );
  const stored = (name) => gunzipSync(storedLog(`syslog/${name}`, null)).toString();

  test.for(names)('%s', async (name) => {
    const plain = stored(`${name.split('.')[0]}.log.gz`);
    expect(await incidentsIn(plain)).toHaveLength(2);
    // Without --all, journalctl shows a tab as spaces.
    await expectSame(stored(name), name.includes('reverse') ? plain.replaceAll('\t\t', '\t        ') : plain);
  });

  const pieces = stored('split.rsyslog.gz');

  test('with the pieces of messages mixed up', async () => {
    const lines = pieces.trim().split('\n');
    for (const seed of [1, 2, 3]) {
      const delays = fc.sample(fc.nat(12), { seed, numRuns: lines.length });
      const placeOf = (index) => index + (/ \[\d+-1\] /.test(lines[index]) ? 0 : delays[index]);
      const mixed = [...lines.keys()].sort((a, b) => placeOf(a) - placeOf(b)).map((index) => lines[index]);
      await expectSame(`${mixed.join('\n')}\n`, pieces);
    }
  });

  test('with its time and its pid left to syslog', async () => {
    vi.stubEnv('TZ', 'UTC');
    const [first] = /\d{4}-\d\d-\d\d \S+/.exec(stored('split.log.gz'));
    vi.setSystemTime(Date.parse(first) + 300 * 86_400_000);
    const short = stored('split.traditional.gz').replace(/\d{4}-\S+ \S+ UTC \[\d+\] /g, '');
    const incidents = await incidentsIn(short).finally(() => vi.useRealTimers());
    const essence = ({ kind, roots, sessions, ending }) => [
      kind,
      roots.map(({ pid }) => pid),
      sessions,
      ending,
    ];
    expect(incidents.map(essence).sort()).toEqual((await incidentsIn(pieces)).map(essence).sort());
    for (const { startedAt } of incidents)
      expect(Math.abs(Date.parse(startedAt) - Date.parse(first))).toBeLessThan(5000);
  });

  test('with any piece lost, and shows no literal then', async () => {
    const lines = pieces.trim().split('\n');
    for (const lost of lines.keys()) {
      const report = await reportOnLogs(`${lines.toSpliced(lost, 1).join('\n')}\n`);
      expect([countsOf(report).deadlock, JSON.stringify(report).includes(SECRET)]).toEqual([1, false]);
    }
  });
});

describe('the writers of one file', () => {
  const NAMING = ['docker compose logs', 'kubectl logs --prefix --timestamps', 'Cloud SQL', 'Heroku'];
  const serversIn = ({ incidents }) => incidents.map(({ server }) => server.toLowerCase().slice(0, 4)).sort();
  const THREE_EACH = ['db-1', 'db-1', 'db-1', 'db-2', 'db-2', 'db-2'];

  test.for(NAMING)('stay apart in %s, with the same pids at the same times', async (form) => {
    const logs = ['db-1', 'db-2'].map((name) => WRAPPERS[form](NIGHT, name));
    for (const both of [byTurns(...logs), logs.join('')]) {
      const report = await reportOnLogs(both);
      expect(serversIn(report)).toEqual(THREE_EACH);
      expect(report.time.sessionSeconds).toBeCloseTo(2 * (await reportOnLogs(NIGHT)).time.sessionSeconds, 1);
    }
  });

  test('are each carried on in the next file', async () => {
    const at = NIGHT.indexOf('2026-12-31 11:22:14.118');
    const files = [NIGHT.slice(0, at), NIGHT.slice(at)].map((half) =>
      byTurns(compose(half, 'db-1'), compose(half, 'db-2')),
    );
    expect(serversIn(await reportOnLogs(files))).toEqual(THREE_EACH);
  });

  test('do not count if they are applications that log the errors that they get', async () => {
    const error = NIGHT.slice(NIGHT.indexOf('ERROR:  deadlock')).split('\n').slice(0, 3).join('\n');
    const noise =
      `INFO:     started\n{"timestamp":1,"message":"ERROR:  deadlock detected"}\n${error}\n`.repeat(20);
    const report = await reportOnLogs(byTurns(compose(noise, 'web-1'), compose(NIGHT, 'db-1')), true);
    expect(report.incidents).toEqual(await incidentsIn(NIGHT));
    expect(report.sources).toHaveLength(1);
  });
});

test("Heroku's other programs may have the first errors", async () => {
  const dyno = '2026-12-31T11:21:00+00:00 app[web.1]: ERROR:  no such page\n'.repeat(5);
  await expectSame(dyno + WRAPPERS.Heroku(NIGHT, 'db-1'), NIGHT);
});

test('a time before a prefix of one word is not taken for syslog', async () => {
  const short = NIGHT.replace(/ \[(\d+)\] user=\S+ /g, ' $1 ');
  await expectSame(
    WRAPPERS['kubectl logs --timestamps'](short, 'db-1').replace(/ 2026-\S+ \S+ UTC/g, ''),
    short,
  );
});

test("a writer's name stays text in the terminal", async () => {
  const both = ['a\x1b[2J', 'b'].map((name) => WRAPPERS['Cloud SQL'](NIGHT, name)).join('');
  const text = postMortemText(await assembleReport([], [saved(both)], { showQuery: String }));
  expect([text.includes('\x1b'), text.includes(' on b:')]).toEqual([false, true]);
});

describe('a plain log is not taken for a wrapped one', () => {
  test.for(Object.keys(WRAPPERS))('for a statement that has %s in it', async (form) => {
    const inside = WRAPPERS[form](NIGHT, 'db-1');
    const first = linesOf(CSV)[0].text.replace('"starting', () => `"${inside.replaceAll('"', '""')}`);
    await expectSame(
      CSV.replace(/.*/, () => `${CSV.split('\n', 3).join('\n')}\n${first}`),
      CSV,
    );
  });

  test('for a prefix with bars', () =>
    expectSame(NIGHT.replace(/^(\S+ \S+ UTC) (\[\d+\]) /gm, 'main | $1 | $2 | '), NIGHT));
});

test.for([
  ['JSON', '{"line":"2026-12-31 11:22:00 UTC [1] LOG:  database system is ready"}\n'],
  ['JSON', '{"properties":{"error_severity":"LOG"}}\n'],
  ['JSON', `${cloudNativePg[1]}\n`],
  ['docker compose logs', 'web-1  | ERROR:  deadlock detected\n'],
  ['syslog or the journal', 'Dec 31 11:22:00 db1 sshd[7]: Connection closed\n'],
  ["Heroku's log", '2026-12-31T11:22:00+00:00 heroku[router]: at=info\n'],
  ["PgBouncer's log", '2026-12-31 11:22:00.000 UTC [7] LOG listening on 127.0.0.1:6432\n'],
  ['export as CSV', 'timestamp,message\n1,"2026-12-31 11:22:00 UTC [1] LOG:  database system is ready"\n'],
  ['export as YAML', "---\ninsertId: a\ntextPayload: '[1]: LOG:  database system is ready'\n"],
])('a file with no message of a server is refused, and said to be %s', ([form, log]) =>
  expect(reportOnLogs(log)).rejects.toThrow(form),
);
