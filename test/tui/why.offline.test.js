import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { explainPid } from '../../dist/collector/verdict/why.js';
import { judgeLooks } from '../../dist/samples/capture.js';
import { whyReport } from '../../dist/tui/reports/why.js';
import { readLooks } from '../support/recordings.js';

const looksIn = (file) => readLooks(`samples/captures/${file}`);

test.for(readdirSync('samples/captures'))('every process of %s is explained, down to a root', (file) => {
  const verdict = judgeLooks(looksIn(file));
  for (const node of [...verdict.nodes, ...verdict.background].filter(({ backend }) => backend)) {
    const { pid } = node.backend;
    const explanations = explainPid(verdict, pid);
    expect(whyReport(pid, explanations, verdict, { format: 'text' })).not.toMatch(/undefined|NaN|\[object/);
    expect(JSON.parse(whyReport(pid, explanations, verdict, { format: 'json' })).pid).toBe(pid);
    const { chain, finding } = explanations.find((explanation) => explanation.node === node);
    if (!verdict.findings.some(({ blocked }) => blocked.includes(node))) continue;
    // Nobody is accused of a queue that moves.
    if (finding.queue) expect([chain, finding.remedies[0].steps]).toEqual([[], []]);
    else expect(finding.roots).toContain(chain.at(-1) ?? node);
  }
});

test('a pid that two servers have is explained for each, by name', () => {
  const verdict = judgeLooks(
    looksIn('lock-queue.wgr').map((look) => ({
      ...look,
      instances: ['db1:5432', 'db2:5432'].map((server) => ({
        ...look.instances[0],
        server,
        identity: server,
      })),
    })),
  );
  const { pid } = verdict.findings[0].roots[0].backend;
  expect(whyReport(pid, explainPid(verdict, pid), verdict, { format: 'text' })).toMatch(
    /^On db1:5432: pid[^]*\nOn db2:5432: pid/,
  );
});
