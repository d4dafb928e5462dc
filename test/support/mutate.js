// Feeds seeded mutations of one kind of input to its parser. It runs as a process of its own, under the test's caps.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readDebugInfo } from '../../dist/agent/host/binary/debug-info.js';
import { parseConninfo } from '../../dist/agent/engines/postgresql/connect/conninfo.js';
import { InputError } from '../../dist/agent/errors.js';
import { parseLook } from '../../dist/agent/observation/schema.js';
import { parseProfile } from '../../dist/agent/probes/profile-file.js';
import { PROFILES } from '../../dist/agent/probes/profiles.js';
import { addForeignServers } from '../../dist/agent/engines/postgresql/sql/foreign.js';
import { heldLocks } from '../../dist/collector/verdict/held-locks.js';
import { checkPlan } from '../../dist/collector/plans/check.js';
import { readPlans } from '../../dist/collector/plans/read.js';
import { difference } from '../../dist/collector/recording/delta.js';
import { BlockCodec, FIRST_LINE, frameBytes, KIND } from '../../dist/collector/recording/format.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { maskPasswords, redactLiterals, traceparentOf } from '../../dist/collector/text/redact.js';
import { captureFile, judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { report } from '../../dist/tui/reports/formats.js';
import { planText } from '../../dist/tui/reports/plan.js';
import { mutatedBytes, mutatedValues } from './mutations.js';

const [kind, directory] = process.argv.slice(2);
const seed = Number(process.env.MUTATION_SEED ?? 1);
const scale = Number(process.env.MUTATION_SCALE ?? 1);
const scratch = join(directory, 'input');
const bytes = (original, count) => [...mutatedBytes(Buffer.from(original), count * scale, seed)];
const values = (original, count) => mutatedValues(original, count * scale, seed);
const PLANS = new URL('../plans/', import.meta.url);
const QUERY = `/*traceparent='00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01'*/
  select dblink('host=a port=1 password=''x y''', $q$ update t set v = E'\\'' $q$), 1e5, U&'d\\0061', "a""b" -- password 'p'`;

/** For each kind: its inputs, what reads one, and which errors are a proper refusal. */
const KINDS = {
  recordings: {
    // Checksums stop nearly all changed bytes, so changed entries are written with right ones too.
    inputs: () =>
      SAMPLES.flatMap(({ name }) => {
        const [first, second] = readCapture(name);
        const header = frameBytes({ kind: KIND.header, time: 0, body: Buffer.from('{"id":"x"}') });
        const withChange = (change) => {
          const codec = new BlockCodec();
          const frames = [
            [KIND.whole, first],
            [KIND.change, change],
          ].map(([kind, value]) => frameBytes({ kind, time: first.takenAt, body: codec.pack(value) }));
          return Buffer.concat([FIRST_LINE, header, ...frames]);
        };
        return [
          ...bytes(readFileSync(captureFile(name)), 20),
          ...values(difference(first, second), 30).map(withChange),
        ];
      }),
    read(input) {
      writeFileSync(scratch, input);
      const recording = new Recording(scratch);
      try {
        return [...recording.entries()];
      } finally {
        recording.close();
      }
    },
  },
  // What agents send and recordings hold. Both looks get the same change, so that it reaches the rules.
  observations: {
    inputs: () => SAMPLES.flatMap(({ name }) => values(readCapture(name)[1], 60)),
    read(input) {
      const verdict = judgeLooks([parseLook(input), parseLook(input)]);
      heldLocks(verdict);
      for (const format of ['text', 'json', 'dot']) report(verdict, { format });
    },
  },
  plans: {
    inputs: () =>
      readdirSync(PLANS)
        .filter((name) => /^(hangs|safe|risky)/.test(name))
        .map((name) => readFileSync(new URL(name, PLANS), 'utf8'))
        .flatMap((text) => [
          ...bytes(text, 150).map(String),
          ...(text.trim().startsWith('[')
            ? values(JSON.parse(text), 300).map((value) => JSON.stringify(value))
            : []),
        ]),
    read: (input) => planText(readPlans(input).map(checkPlan)),
  },
  profiles: {
    inputs: () =>
      PROFILES.flatMap((profile) => [
        ...bytes(JSON.stringify(profile), 30).map(String),
        ...values(profile, 60).map((value) => JSON.stringify(value)),
      ]),
    read: parseProfile,
  },
  ELF: {
    inputs() {
      const source =
        'typedef struct Link { short a; struct { long b; } in; enum { ONE } e; struct Link *next; } Link; Link ring;';
      execFileSync('gcc', ['-g', '-c', '-o', scratch, '-x', 'c', '-'], { input: source });
      execFileSync('gcc', [
        '-shared',
        '-nostdlib',
        '-Wl,--build-id=none,-z,max-page-size=16,-z,noseparate-code',
        '-o',
        `${scratch}.so`,
        scratch,
      ]);
      return bytes(readFileSync(`${scratch}.so`), 3000);
    },
    read(input) {
      writeFileSync(scratch, input);
      readDebugInfo(scratch, scratch, { variables: ['ring'], structs: ['Link'], constants: ['ONE'] });
    },
    // Its callers turn any error into a blind spot, but a TypeError would say nothing there.
    isRefusal: (error) => !(error instanceof TypeError) && !/call stack/.test(error.message),
  },
  'query text': {
    inputs: () => [
      ...bytes(QUERY, 3000).map(String),
      // As long as a server keeps, and made to send a careless pattern back over it.
      ...["'", '$a$', '$a', '/*', '\\', 'password ', 'password=', 'dblink(', '://a:', ' ', '1e', '"'].map(
        (piece) => piece.repeat(2 ** 20 / piece.length),
      ),
    ],
    read(query) {
      for (const read of [redactLiterals, maskPasswords, traceparentOf]) read(query);
      addForeignServers(new Map([[1, { pid: 1, state: 'active', query, waitEvent: null }]]), [], {});
      parseConninfo(query.slice(0, 2000));
    },
  },
};

const { inputs, read, isRefusal = (error) => error instanceof InputError } = KINDS[kind];
const outcome = { accepted: 0, refused: 0, crashes: [] };
for (const input of inputs()) {
  try {
    read(input);
    outcome.accepted++;
  } catch (error) {
    if (isRefusal(error)) outcome.refused++;
    else outcome.crashes.push(error.stack.split('\n', 3).join(' '));
  }
}
console.log(JSON.stringify({ ...outcome, crashes: [...new Set(outcome.crashes)] }));
