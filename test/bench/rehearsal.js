import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { line, MAIN, median, repeat, runNode, withDirectory, withServer } from './measure.js';

const SCHEMA =
  'create table t (id int primary key, v int); insert into t select g, 0 from generate_series(1, 20) g;';

/** No step waits, because the tester would sit out a permutation that gives a waiting session its next step. */
const stepsOf = (first) => [0, 1, 2, 3, 4, 5].map((id) => `update t set v = v + 1 where id = ${first + id}`);
const SCRIPTS = { a: stepsOf(1), b: stepsOf(11) };

const sessionOf = ([name, steps]) =>
  `session ${name} setup { begin } ${steps.map((sql, index) => `step ${name}${index} { ${sql} }`).join(' ')} step ${name}c { commit }`;

function runTester({ server, uri }) {
  const input = `setup { ${SCHEMA} } teardown { drop table t } ${Object.entries(SCRIPTS).map(sessionOf).join(' ')}`;
  const tester = join(server.programs, '../lib/pgxs/src/test/isolation/isolationtester');
  const started = performance.now();
  const { status, stderr, error } = spawnSync(tester, [uri], { input, stdio: ['pipe', 'ignore', 'pipe'] });
  if (status !== 0) throw new Error(`isolationtester failed: ${error ?? stderr}`);
  return performance.now() - started;
}

export const run = () =>
  withDirectory(async (directory) => {
    const saved = (name, text) => (writeFileSync(join(directory, name), text), join(directory, name));
    const files = Object.entries(SCRIPTS).map(([name, steps]) => saved(`${name}.sql`, steps.join(';\n')));
    const ours = await repeat(3, async () => {
      const { stdout, millis } = await runNode([
        MAIN,
        'rehearse',
        ...files,
        '--schema',
        saved('schema.sql', SCHEMA),
      ]);
      if (!stdout.includes('all 3,432 orders')) throw new Error(`not every order is covered: ${stdout}`);
      return millis;
    });
    const what =
      'rehearse of two scripts of six statements, with its server: time, to isolationtester on every permutation';
    return [line(what, median(ours), await withServer({}, runTester), 'ms', 0.2)];
  });
