import { fullLabel } from '../../collector/graph/describe.js';
import type { Node } from '../../collector/graph/node.js';
import type { InferredSlices } from '../../collector/graph/slices.js';
import { frameName, type StackGroup, type Stacks } from '../../collector/stacks/stacks.js';
import { capitalised, listOf } from '../../collector/text/words.js';
import { joined, paragraph, type Row } from './rows.js';
import { sliceRows } from './slice-rows.js';
import { span } from './text.js';

const MEMBERS_NAMED = 9;

/** Stacks, as `why --stacks` prints them and the dashboard shows them. */
export function stackRows({ groups, refusals, inferred, symbolAdvice }: Stacks, width: number): Row[] {
  const nodes = [...groups, ...refusals].flatMap((some) => some.nodes);
  const sessions = new Set(nodes.map((node) => node.owner ?? node));
  const namesOf = (some: Node[]): string =>
    listOf(
      some.map((node) => (sessions.size > 1 ? fullLabel(node) : node.label)),
      MEMBERS_NAMED,
    );
  const groupRows = ({ summary, nodes, frames }: StackGroup): Row[] => [
    paragraph([span(summary, 'strong'), span(`: ${namesOf(nodes)}`)], 2),
    ...frames.map((frame) => ({
      line: [
        span(`    ${frameName(frame)}`, frame.name && frame.isOwn ? 'plain' : 'faint'),
        span(frame.name && !frame.isOwn ? `  ${frame.file}` : '', 'faint'),
      ],
    })),
  ];
  return joined([
    ...inferred.map((slices) => inferredRows(slices, width)),
    refusals.map(({ reason, nodes }) =>
      paragraph([span('No stack ', 'warn'), span(`of ${namesOf(nodes)}: ${reason}.`)], 2),
    ),
    ...groups.map(groupRows),
    symbolAdvice.map((advice) =>
      paragraph([span('Some frames have no name. ', 'faint'), span(`To name them, ${advice}.`)], 2),
    ),
  ]);
}

const inferredRows = ({ query, places, cycle }: InferredSlices, width: number): Row[] => [
  { line: [span('Inferred from the stacks:', 'warn')] },
  ...sliceRows(query, width),
  ...places.map((place) => paragraph([span(`${capitalised(place)}.`)], 2)),
  ...(cycle ? [paragraph([span('Likely a motion deadlock (inferred): ', 'bad'), span(cycle)], 2)] : []),
];
