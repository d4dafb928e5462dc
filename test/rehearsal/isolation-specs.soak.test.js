/** PostgreSQL's own specs, whose expected output says which permutations deadlock and which steps wait. */
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { rehearse } from '../../dist/index.js';
import { skipUnless } from '../support/servers.js';

const DIRECTORY = process.env.ISOLATION_DIR;
skipUnless(DIRECTORY, 'ISOLATION_DIR is not set');
const filesIn = (folder) => readdirSync(join(DIRECTORY, folder));
const textOf = (folder, name) => readFileSync(join(DIRECTORY, folder, name), 'utf8');

const permutationsIn = (output) =>
  output
    .split(/^starting permutation: .*\n/m)
    .slice(1)
    .map((part) => ({
      deadlock: /^ERROR: +deadlock detected/m.test(part),
      waits: part
        .split(/^(?=step \S+: )/m)
        .filter((step) => step.includes('<waiting ...>'))
        .map((step) => /^step (\S+):/.exec(step)[1]),
    }));

/** For each permutation, its steps that have a marker. The tester prints those as waiting whether they do or not. */
const markedIn = (spec) =>
  spec
    .replace(/\{[^}]*\}|#.*/g, '')
    .split(/\bpermutation\b/)
    .slice(1)
    .map((steps) => [...steps.matchAll(/([\w$]+)"?\s*\(/g)].map(([, name]) => name));

test.for(DIRECTORY ? filesIn('specs').map((file) => file.replace('.spec', '')) : ['every spec'])(
  '%s',
  { timeout: 300_000 },
  async (name, { skip }) => {
    skip(name === 'prepared-transactions-cic', 'the tester does not count a wait for a prepared transaction');
    const { permutations, status } = await rehearse(join(DIRECTORY, 'specs', `${name}.spec`));
    const marked = markedIn(textOf('specs', `${name}.spec`));
    const variants = filesIn('expected')
      .filter((file) => new RegExp(`^${name}(_\\d)?\\.out$`).test(file))
      .map((file) => permutationsIn(textOf('expected', file)));
    if (marked.length === 0)
      return expect(status).toBe(variants[0].some(({ deadlock }) => deadlock) ? 'deadlock' : 'ok');
    const unmarked = (all) =>
      all.map(({ deadlock, waits }, index) => ({
        deadlock,
        waits: waits.filter((step) => !marked[index]?.includes(step)),
      }));
    const ours = unmarked(
      permutations.map(({ deadlock, steps }) => ({
        deadlock,
        waits: steps.flatMap((step) => (step.waited ? step.name : [])),
      })),
    );
    const theirs = variants.map(unmarked);
    expect(ours).toEqual(theirs.find((one) => JSON.stringify(one) === JSON.stringify(ours)) ?? theirs[0]);
    expect(permutations.flatMap(({ obstacle }) => obstacle ?? [])).toEqual([]);
  },
);
