import { createHash } from 'node:crypto';
import { expect, test } from 'vitest';
import { loadParsers } from '../dist/collector/engines/engines.js';
import { queryShower } from '../dist/collector/text/redact.js';
import { judgeEach, readCapture, track } from '../dist/samples/capture.js';
import { SAMPLES } from '../dist/samples/index.js';
import { eventsOf } from '../dist/tui/reports/events.js';
import { reportOf } from '../dist/tui/reports/json.js';
import { looksOf, recordLooks } from './support/recordings.js';
import { reportOn } from './support/reports.js';

await loadParsers();
const showQuery = queryShower(false);

/** The capture's hang is kept up until it is stuck, and then its sessions are gone. */
function hangThatEnds(name) {
  const emptied = (instance) => ({ ...instance, backends: [], locks: [], prepared: [], blockers: {} });
  return [...looksOf([name, 12])].map((look, second) =>
    second < 8 ? look : { ...look, instances: look.instances.map(emptied) },
  );
}

/** The end of a long list is pinned by its digest. */
function shortened(_, value) {
  if (!Array.isArray(value) || value.length <= 6) return value;
  const digest = createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 12);
  return [...value.slice(0, 3), `${value.length - 3} more, ${digest}`];
}

/** A line for each field, or for each item of a list, so that a difference can be read. */
const linesOf = (title, output) => [
  `# ${title}`,
  ...Object.entries(JSON.parse(JSON.stringify(output, shortened))).flatMap(([field, value]) =>
    [value].flat().map((item) => `${field}: ${JSON.stringify(item)}`),
  ),
];

// After a change that is meant to alter these, run `npx vitest run pinned --update`, and read the difference.
test.for(SAMPLES)('the looks, events and report of $name are as pinned', async ({ name }) => {
  const recording = recordLooks(hangThatEnds(name));
  const lines = [
    ...judgeEach(readCapture(name)).flatMap((verdict) => linesOf('look', reportOf(verdict, showQuery))),
    ...track(hangThatEnds(name))
      .flatMap((update) => eventsOf(update, showQuery))
      .flatMap((event) => linesOf('event', event)),
    ...linesOf('report', await reportOn(recording)),
  ];
  await expect(`${lines.join('\n').replaceAll(recording, 'FILE')}\n`).toMatchFileSnapshot(
    `pinned/${name}.txt`,
  );
});
