import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../agent/errors.js';
import { installedFile } from '../../agent/installed.js';
import { isProcess, type Node } from '../../collector/graph/node.js';
import { Encoder } from '../../collector/recording/encoder.js';
import { Recording } from '../../collector/recording/reader.js';
import { saveFrames } from '../../collector/recording/writer.js';
import type { Stacks } from '../../collector/stacks/stacks.js';
import type { Criteria, LinkedVerdict } from '../../collector/verdict/verdict.js';
import { explainPid } from '../../collector/verdict/why.js';
import type { Monitor } from '../../collector/watch/monitor.js';
import { report } from '../../tui/reports/formats.js';
import { jsonText } from '../../tui/reports/json.js';
import { whyReport } from '../../tui/reports/why.js';
import { cursorAt } from '../recordings/replay.js';
import { RECORDING, writeArchive } from './archive.js';

interface Subject {
  pid: number;
  /** The processes that have that pid. */
  nodes: Node[];
  verdict: LinkedVerdict;
  monitor: Monitor;
  takenStacks?: Stacks;
}

/** Writes what a bug report needs. Every report in it is made from the recording, and so holds no text that this lacks. */
export async function writeBundle(
  path: string,
  { pid, nodes, verdict, monitor, takenStacks }: Subject,
  { keepLiterals = false, ...criteria }: Criteria & { keepLiterals?: boolean },
): Promise<void> {
  const { version } = JSON.parse(readFileSync(installedFile('package.json'), 'utf8')) as { version: string };
  const servers = await Promise.all(
    nodes.map(async (node) => ({
      server: node.instance.server,
      ...(await monitor.planSettings(node).catch((error: unknown) => ({
        version: node.instance.engine?.version ?? null,
        error: messageOf(error),
      }))),
    })),
  );
  writeArchive(path, (directory) => {
    const write = (name: string, text: string): void => writeFileSync(join(directory, name), text);
    const encoder = new Encoder(keepLiterals);
    const frames = monitor.looks.map((look) =>
      encoder.look(look, look === monitor.looks.at(-1) && verdict.findings.length > 0),
    );
    saveFrames(join(directory, RECORDING), frames);
    const recorded = cursorAt(new Recording(join(directory, RECORDING)), undefined, criteria).verdict;
    const explanations = explainPid(recorded, pid);
    const options = { keepLiterals, takenStacks: takenStacks && withQueriesOf(recorded, takenStacks) };
    write('why.txt', whyReport(pid, explanations, recorded, { ...options, format: 'text' }));
    write('why.json', whyReport(pid, explanations, recorded, { ...options, format: 'json' }));
    write('report.html', report(recorded, { keepLiterals, format: 'html' }));
    write('server.json', jsonText({ waitgraph: version, servers }));
  });
}

/** A grid of slices is headed by its coordinator's query. */
const withQueriesOf = ({ nodes }: LinkedVerdict, stacks: Stacks): Stacks => ({
  ...stacks,
  inferred: stacks.inferred.map(({ query, ...rest }) => ({
    ...rest,
    query: {
      ...query,
      coordinator: nodes.filter(isProcess).find(({ id }) => id === query.coordinator?.id) ?? null,
    },
  })),
});
