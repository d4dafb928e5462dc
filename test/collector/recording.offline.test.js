import fc from 'fast-check';
import { appendFileSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { deflateRawSync, gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { InputError } from '../../dist/agent/errors.js';
import { linked } from '../../dist/collector/verdict/plain.js';
import { Cursor, judgeAll } from '../../dist/collector/recording/cursor.js';
import { applyDelta, difference } from '../../dist/collector/recording/delta.js';
import { Encoder } from '../../dist/collector/recording/encoder.js';
import { frameBytes, KIND } from '../../dist/collector/recording/format.js';
import { parseMoment } from '../../dist/collector/recording/moment.js';
import { packLocks, unpackLook } from '../../dist/collector/recording/packed-locks.js';
import { Player } from '../../dist/collector/recording/player.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { saveFrames, Writer } from '../../dist/collector/recording/writer.js';
import { traceparentOf } from '../../dist/collector/text/redact.js';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { report } from '../../dist/tui/reports/formats.js';
import { waitgraph } from '../support/cli.js';
import { looksOf, readLooks, recordLooks, START, temporaryFile } from '../support/recordings.js';

const QUIET = 'idle-transaction';
const seeded = { seed: 1, numRuns: 300 };
const secondsOf = (path) => readLooks(path).map(({ takenAt }) => (takenAt - START) / 1000);
const range = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index);
const filesBeside = (path) => readdirSync(dirname(path)).map((name) => join(dirname(path), name));
const copy = (value) => JSON.parse(JSON.stringify(value));

describe('the encoding', () => {
  test('a delta turns any JSON value into any other', () => {
    const { value } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 3 },
        fc.constantFrom(null, 0, 1, 'a', true),
        fc.array(tie('value'), { maxLength: 5 }),
        fc.dictionary(fc.constantFrom('pid', 'a', '__proto__', 'toString', 'valueOf'), tie('value')),
      ),
    }));
    fc.assert(
      fc.property(value.map(copy), value.map(copy), (before, now) => {
        const delta = difference(before, now);
        expect(delta === undefined ? before : applyDelta(before, copy(delta))).toEqual(now);
      }),
      { seed: 1, numRuns: 5000 },
    );
  });

  test('looks come back as they went in, across blocks', () => {
    const looks = [...looksOf([QUIET, 598], ['motion-deadlock', 3], ['deadlock', 3], ['prepared', 2])];
    expect(readLooks(recordLooks(looks, { keepLiterals: true }))).toEqual(looks);
  });

  test("an abridged session's locks come back as they went in, each session's in their order", () => {
    const [look] = looksOf(['lock-queue', 1]);
    const [instance] = look.instances;
    const number = fc.constantFrom('0', '1', '01', '16384', '9'.repeat(20), '9'.repeat(21));
    const text = fc
      .array(fc.oneof(number, fc.constantFrom('/', '/', ',', '.', '#', '#0', 'é', '$&')))
      .map((parts) => parts.join(''));
    const lock = fc.record({
      tag: fc.oneof(
        text,
        fc.array(number).map((columns) => columns.join('/')),
      ),
      type: fc.constant('tuple'),
      object: text,
      mode: fc.constantFrom('ShareLock', 'ExclusiveLock'),
      granted: fc.boolean(),
      pid: fc.constantFrom(...instance.backends.map(({ pid }) => pid)),
      transaction: fc.constant(''),
      waitStartedAt: fc.constantFrom(null, Math.floor(instance.clock), START),
    });
    const byPid = ({ instances }) => instances[0].locks.toSorted((a, b) => a.pid - b.pid);
    const comeBack = (tables) => {
      const looks = tables.map((locks) => ({ ...look, instances: [{ ...instance, locks }] }));
      let packed;
      for (const one of looks)
        expect(byPid(unpackLook(copy((packed = packLocks(one, packed)))))).toEqual(byPid(one));
    };
    fc.assert(fc.property(fc.array(fc.array(lock), { minLength: 1, maxLength: 4 }), comeBack), seeded);
    const many = fc.sample(lock, { seed: 1, numRuns: 2000 });
    comeBack([many.slice(0, 400), many.slice(400, 800), many, many.slice(0, 5)]);
  });

  test('a day of a quiet server with 100 idle sessions is under 10 MB', () => {
    let random = 1;
    const noise = (most) => (random = (random * 48271) % 2147483647) % most;
    const idle = [...looksOf([QUIET, 1])][0].instances[0].backends.find(({ state }) => state === 'idle');
    const pool = range(1, 100).map((pid) => ({
      ...idle,
      pid,
      startedAt: noise(1e9),
      queryStartedAt: noise(1e9),
      stateChangedAt: noise(1e9),
    }));
    const looks = [...looksOf([QUIET, 1200])].map(({ takenAt, instances: [instance] }, second) => {
      const wake = ({ process, ...backend }) => ({
        ...backend,
        process: process && { ...process, sleeps: second >> (backend.pid % 3) },
      });
      const backends = [...instance.backends.map(wake), ...pool];
      return {
        takenAt: takenAt + noise(9),
        instances: [{ ...instance, clock: takenAt + noise(9000) / 1000, backends }],
      };
    });
    expect((statSync(recordLooks(looks)).size / looks.length) * 86_400).toBeLessThan(10e6);
  });

  test('the format-1 recording opens, whole', () => {
    const path = fileURLToPath(new URL('../recordings/format-1.wgr', import.meta.url));
    const facts = JSON.parse(readFileSync(path.replace('.wgr', '.facts'), 'utf8'));
    const recording = new Recording(path);
    const entries = [...recording.entries()];
    expect(recording.warnings).toEqual([]);
    expect(entries.flatMap(({ look }) => look?.takenAt ?? [])).toEqual(facts.takenAt);
    expect(entries.filter(({ followsGap }) => followsGap)).toHaveLength(2);
    expect(entries.flatMap(({ events }) => events ?? [])).toHaveLength(facts.events);
    expect(entries.findLast(({ look }) => look).look).toMatchObject(facts.lastLook);
    const kinds = [...judgeAll(recording)].flatMap(({ verdict }) => verdict?.findings[0]?.kind ?? []);
    expect([kinds[0], kinds.at(-1)]).toEqual(['blocked', 'deadlock']);
  });

  test.for([
    ['motion-deadlock', 9],
    ['foreign-tables', 4],
  ])('the format-1 recording of %s still shows its deadlock of %i', ([name, members]) => {
    const path = fileURLToPath(new URL(`../recordings/format-1-${name}.wgr`, import.meta.url));
    const { findings } = linked([...judgeAll(new Recording(path))].at(-1).verdict);
    expect(findings).toMatchObject([{ kind: 'deadlock', roots: { length: members } }]);
    expect(findings[0].cycle.map(({ wait }) => wait.evidence)).not.toContain('inferred');
  });
});

describe('what is kept of a query', () => {
  const TRACEPARENT = `00-${'a1'.repeat(16)}-${'b2'.repeat(8)}-00`;
  const kept = (query, options) => {
    const [look] = looksOf([QUIET, 1]);
    Object.assign(look.instances[0].backends[0], { query, application: 'password=hunter2' });
    return readLooks(recordLooks([look], options))[0].instances[0].backends[0];
  };

  test('literals and comments go, but for the trace that it belongs to', () => {
    expect(kept(`select 'ann', 42 /*user='ann',traceparent='${TRACEPARENT}'*/ -- ann`)).toMatchObject({
      query: `select ?, ? /*traceparent='${TRACEPARENT}'*/ /* ? */`,
      application: 'password=***',
    });
  });

  test.for(SAMPLES)('$name has the same findings without its literals', ({ name }) => {
    const findingsIn = (looks) => JSON.parse(report(judgeLooks(looks), { format: 'json' })).findings;
    expect(findingsIn(readLooks(recordLooks(readCapture(name))))).toEqual(findingsIn(readCapture(name)));
  });

  test('passwords go even when literals stay', () => {
    expect(kept("alter role ann password 'hunter2' valid until 'soon'", { keepLiterals: true }).query).toBe(
      'alter role ann password ? valid until ?',
    );
  });

  test.for([
    [`/*traceparent='${TRACEPARENT}'*/ select 1`, TRACEPARENT],
    [`select 1 /*action='a',traceparent='${TRACEPARENT}',tracestate='x'*/;`, TRACEPARENT],
    [`select 1 -- traceparent='${TRACEPARENT}'`, TRACEPARENT],
    [`select $$/*traceparent='${TRACEPARENT}'*/$$`, undefined],
    [`select 1 /*traceparent='00-${'0'.repeat(32)}-${'b2'.repeat(8)}-01'*/`, undefined],
    [`select 1 /*traceparent='${TRACEPARENT.slice(0, 40)}`, undefined],
  ])('the traceparent of %s', ([sql, expected]) => expect(traceparentOf(sql)).toBe(expected));
});

describe('a damaged file', () => {
  const whole = () => readFileSync(recordLooks(looksOf([QUIET, 3], ['deadlock', 3])));
  /** Undefined if it is refused, as it should be, with a message. */
  const opened = (path, bytes) => {
    writeFileSync(path, bytes);
    try {
      return readLooks(path);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      expect(error.message).toContain(path);
    }
  };

  test('cut at any byte, it opens up to its last whole entry', () => {
    const [bytes, path] = [whole(), temporaryFile()];
    const counts = range(0, bytes.length).map(
      (length) => opened(path, bytes.subarray(0, length))?.length ?? 0,
    );
    expect(counts).toEqual(counts.toSorted());
    expect([...new Set(counts), counts.at(-2)]).toEqual([0, 1, 2, 3, 4, 5, 6, 5]);
  });

  test('a changed byte loses at most the rest of its block, in any part', () => {
    const looks = [...looksOf([QUIET, 12])];
    const path = temporaryFile();
    const encoder = new Encoder(true, 2000);
    // Two parts, each with three blocks of two looks.
    saveFrames(
      path,
      looks.map((look) => encoder.look(look, false)),
      { maxAgeMillis: 8 * 5000 },
    );
    const files = filesBeside(path);
    expect(files).toHaveLength(2);
    const place = fc.oneof(fc.nat(90), fc.nat());
    fc.assert(
      fc.property(fc.constantFrom(...files), place, fc.integer({ min: 1, max: 255 }), (file, at, mask) => {
        const bytes = readFileSync(file);
        const changed = bytes.map((byte, index) => (index === at % bytes.length ? byte ^ mask : byte));
        // That says that it has a newer format.
        fc.pre(!/^waitgraph recording [2-9]\n/.test(changed.toString('latin1')));
        writeFileSync(file, changed);
        const recording = new Recording(path);
        const entries = [...recording.entries()];
        recording.close();
        writeFileSync(file, bytes);
        const seconds = entries.map(({ look }) => (look.takenAt - START) / 1000);
        const lost = range(0, 11).filter((second) => !seconds.includes(second));
        expect(new Set(lost.map((second) => second >> 1)).size).toBeLessThanOrEqual(1);
        expect(entries.map(({ look }) => look)).toEqual(seconds.map((second) => looks[second]));
        expect(entries.map(({ followsGap }) => followsGap)).toEqual(
          seconds.map((second) => !seconds.includes(second - 1)),
        );
        expect(recording.warnings).toEqual([expect.stringContaining(file)]);
      }),
      seeded,
    );
  });

  test('a long run of damage is passed over, and a seek finds what follows', () => {
    const path = recordLooks(looksOf([QUIET, 700]));
    const bytes = readFileSync(path);
    const middle = bytes.length >> 1;
    writeFileSync(
      path,
      Buffer.concat([bytes.subarray(0, middle), Buffer.alloc(700_000), bytes.subarray(middle)]),
    );
    expect(secondsOf(path).slice(-100)).toEqual(range(600, 699));
    const recording = new Recording(path);
    expect(new Cursor(recording, { stuckAfter: 0 }, recording.lookAt(START + 650_000)).verdict.takenAt).toBe(
      START + 650_000,
    );
  });

  const withChange = (delta, start = readFileSync(recordLooks(looksOf(['deadlock', 2])))) =>
    Buffer.concat([
      start,
      frameBytes({
        kind: KIND.change,
        marked: true,
        time: START + 2000,
        body: deflateRawSync(JSON.stringify(delta)),
      }),
    ]);

  test('nonsense with a right checksum gives a look or a clear error', () => {
    const [start, path] = [readFileSync(recordLooks(looksOf(['deadlock', 2]))), temporaryFile()];
    const field = fc.constantFrom('backends', 'locks', 'clock', 'engine', 'source', 'blockers', '__proto__');
    const piece = fc.array(
      fc.oneof(fc.integer({ min: -1, max: 9 }), fc.constant(1e99), fc.jsonValue({ maxDepth: 1 })),
      { maxLength: 3 },
    );
    const change = fc.oneof(
      fc.jsonValue(),
      fc.array(piece).map((pieces) => [1, ...pieces]),
    );
    fc.assert(
      fc.property(field, change, (name, value) => {
        const looks = opened(path, withChange({ instances: [1, [0, 1, { [name]: value }]] }, start));
        expect([undefined, 3]).toContain(looks?.length);
      }),
      seeded,
    );
  });

  test('packed locks cannot fill the memory, or be of no kind', () => {
    const [{ instances }] = looksOf(['deadlock', 1]);
    const kinds = [{ ...instances[0].locks[0], object: 'x'.repeat(2 ** 20) }];
    const withRows = (rows) =>
      opened(temporaryFile(), withChange({ instances: [1, [0, 1, { packedLocks: [0, { kinds, rows }] }]] }));
    expect(withRows('A')).toBeDefined();
    expect(withRows('A'.repeat(300))).toBeUndefined();
    expect(withRows('B')).toBeUndefined();
  });

  test('a change cannot multiply a look', () => {
    expect(opened(temporaryFile(), withChange({ instances: [1, [0, 1], [0, 1]] }))).toBeUndefined();
  });

  test.for([
    [
      'a newer format',
      (bytes) => bytes.toString('latin1').replace('recording 1', 'recording 12'),
      'from a newer waitgraph: it has format 12',
    ],
    ['JSON', () => '{"format":1}', 'is not a waitgraph recording'],
    ['nothing', () => '', 'is empty'],
    ['an archive', (bytes) => gzipSync(bytes), 'unpack it'],
    ['converted line ends', (bytes) => bytes.toString('latin1').replaceAll('\n', '\r\n'), 'copied as text'],
  ])('%s is refused', async ([, change, message]) => {
    const path = temporaryFile();
    writeFileSync(path, change(whole()), 'latin1');
    expect(await waitgraph(['snapshot', '--from', path])).toEqual({
      status: 2,
      stdout: '',
      stderr: expect.stringContaining(message),
    });
  });

  test('appending to it loses neither the old looks nor the new', () => {
    const looks = [...looksOf([QUIET, 6])];
    const path = recordLooks(looks.slice(0, 3));
    truncateSync(path, statSync(path).size - 1);
    expect(secondsOf(recordLooks(looks.slice(3), { existing: 'append' }, path))).toEqual([0, 1, 3, 4, 5]);
  });
});

describe('bounds', () => {
  test('rotation keeps the latest looks within the size, and spares files that are not its own', () => {
    const path = temporaryFile();
    writeFileSync(`${path}.000001`, 'mine');
    const stranger = recordLooks(looksOf([QUIET, 1]), {}, `${path}.000002`);
    recordLooks(looksOf([QUIET, 2000]), { maxBytes: 20_000 }, path);
    const own = filesBeside(path).filter((file) => !/\.00000[12]$/.test(file));
    const total = own.reduce((sum, file) => sum + statSync(file).size, 0);
    expect([total > 15_000, total <= 20_000]).toEqual([true, true]);
    expect(own.map((file) => statSync(file).mode & 0o777)).toEqual(own.map(() => 0o600));
    const seconds = secondsOf(path);
    expect(seconds).toEqual(range(seconds[0], 1999));
    expect(secondsOf(own.at(-1)).length).toBeLessThan(seconds.length / 4);

    recordLooks(looksOf([QUIET, 1]), { existing: 'overwrite' }, path);
    expect(filesBeside(path)).toEqual([path, `${path}.000001`, stranger]);
  });

  test('rotation by age drops what is older, in an appended recording too', () => {
    const looks = [...looksOf([QUIET, 400])];
    const path = recordLooks(looks.slice(0, 200), { maxAgeMillis: 80_000 });
    const seconds = secondsOf(
      recordLooks(looks.slice(200), { maxAgeMillis: 80_000, existing: 'append' }, path),
    );
    expect(seconds).toEqual(range(310, 399));
  });

  test('on-stuck keeps the time around each finding, and looks on either side of a gap are not compared', () => {
    const looks = looksOf(
      [QUIET, 100],
      ['deadlock', 5],
      [QUIET, 100],
      ['lock-queue', 2],
      [QUIET, 100],
      ['deadlock', 5],
      [QUIET, 50],
    );
    const path = recordLooks(looks, { aroundMillis: 20_000 });
    expect(secondsOf(path)).toEqual([...range(80, 124), ...range(285, 331)]);
    const unconfirmed = [...judgeAll(new Recording(path))].filter(({ verdict }) => !verdict.confirmed);
    expect(unconfirmed.map(({ verdict }) => verdict.takenAt - START)).toEqual([80_000, 285_000]);
  });

  test.for(['append', 'overwrite'])('a second writer cannot %s, before a rotation or after', (existing) => {
    const path = temporaryFile();
    const first = new Writer(path, { maxAgeMillis: 8000 });
    for (const look of looksOf([QUIET, 3])) {
      expect(() => new Writer(path, { existing })).toThrow('another recorder is writing');
      first.write(new Encoder(false).look(look, false));
    }
    first.close();
    expect([secondsOf(path), filesBeside(path).length]).toEqual([[0, 1, 2], 3]);
    new Writer(path, { existing }).close();
  });

  test('a writer stops when another program changes its file', () => {
    const path = temporaryFile();
    const writer = new Writer(path);
    appendFileSync(path, 'x');
    expect(() => writer.writeGap(START)).toThrow('another program has changed it');
  });
});

describe('moving about', () => {
  const open = () =>
    new Recording(
      recordLooks(
        looksOf([QUIET, 590], ['motion-deadlock', 30], [QUIET, 700], ['lock-queue', 10], ['deadlock', 10]),
      ),
    );

  test('a seek gives the verdict that playing from the start gives', () => {
    const recording = open();
    const verdicts = [...judgeAll(recording)].map(({ verdict }) => linked(verdict));
    const cursor = new Cursor(recording, undefined, 0);
    for (const index of [1339, 600, 599, 619, 0, 1, 1325, 1200, 591])
      expect(report(cursor.seek(index) ?? cursor.verdict, { format: 'json' })).toBe(
        report(verdicts[index], { format: 'json' }),
      );
  });

  test('the player jumps between findings, skips, steps and stops at the end', async () => {
    const player = new Player(new Cursor(open(), undefined, 0), false);
    const after = async (control) => [await player.control(control), player.cursor.index];
    const next = { name: 'finding', by: 1 };
    for (const index of [591, 1321, 1331]) expect(await after(next)).toEqual([undefined, index]);
    expect(await after(next)).toEqual(['There is no later finding.', 1331]);
    expect(await after({ name: 'finding', by: -1 })).toEqual([undefined, 1321]);
    expect(await after({ name: 'skip', millis: -300_000 })).toEqual([undefined, 1021]);
    expect(await after({ name: 'step', by: -1 })).toEqual([undefined, 1020]);
    expect(await after({ name: 'go', to: '-2s' })).toEqual([undefined, 1337]);
    await player.control({ name: 'speed', by: 1 });
    await player.control({ name: 'toggle' });
    expect(player.delayMillis).toBe(500);
    player.play(500);
    player.play(500);
    expect([player.cursor.index, player.isPlaying]).toEqual([1339, false]);
  });

  const extent = { startedAt: START, endedAt: START + 3_600_000 };
  test.for([
    ['start', 0],
    ['+1m30s', 90_000],
    ['-10m', 3_000_000],
    ['2030-03-01T12:00:05.250Z', 5250],
    ['2030-03-01 13:00:05.250123+01', 5250],
    ['2030-03-01 12:00:05 UTC', 5999],
    ['17:35+05:30', 300_999],
    [new Date(START + 7000).toTimeString().slice(0, 8), 7999],
  ])('the moment %s', ([text, millis]) => expect(parseMoment(text, extent) - START).toBe(millis));

  test.for([
    ['+2h', 'the recording runs from 2030-03-01T12:00:00.000Z'],
    ['2030-02-29T12:00:05Z', 'cannot read the time'],
    ['03/01/2030 12:00', 'cannot read the time'],
    ['25:00', 'cannot read the time'],
  ])('%s is refused', ([text, message]) => expect(() => parseMoment(text, extent)).toThrow(message));

  test('a time of day that a recording has twice needs a date', () => {
    expect(() => parseMoment('12:30Z', { startedAt: START, endedAt: START + 9e7 })).toThrow('needs a date');
  });
});
