import type { ReactElement } from 'react';
import { fullLabel, predicateOf } from '../../../collector/graph/describe.js';
import { worstOf, type LinkedVerdict } from '../../../collector/verdict/verdict.js';
import { findingRows, hasSeveralServers } from '../../rows/finding-rows.js';
import { noticeRows } from '../../rows/notice-rows.js';
import { blindSpotRows, joined, matches, paragraph, titleRows, type Row } from '../../rows/rows.js';
import { span } from '../../rows/text.js';
import { ListOverChart } from '../components/list-over-chart.js';
import { filledHeight } from '../components/row-list.js';
import { heldNodes } from '../held-nodes.js';
import { MAX_ITEMS, overflow } from './overflow.js';
import { SLICES_VIEW } from './slices.js';
import type { View, ViewInput, ViewProps } from './view.js';

const FOLD = 3;
const EXPANDED_FOLD = 200;

interface Folding {
  expanded: boolean;
}

export const WAITS_VIEW: View<Folding> = {
  name: 'Waits',
  subject: 'waits',
  rows: waitsRows,
  Layout: WaitsLayout,
  initialState: { expanded: false },
  handleKey: ({ expanded }, key, selected) =>
    key === 'e' || (key === 'enter' && !selected?.node) ? { expanded: !expanded } : undefined,
  keyHelp: [['e', "expand or fold long queues, blockers' statements and commands"]],
};

/** The cause comes first: the chart gets only what room is left. */
function WaitsLayout({ list, history }: ViewProps): ReactElement {
  return <ListOverChart list={list} history={history} chartRoom={list.height - filledHeight(list) - 1} />;
}

function waitsRows(input: ViewInput<Folding>): Row[] {
  const { verdict, filter, viewState } = input;
  const options = {
    fold: viewState.expanded ? EXPANDED_FOLD : FOLD,
    brief: !viewState.expanded,
    filter,
    severalServers: hasSeveralServers(verdict),
    past: verdict.past,
  };
  const findings = verdict.findings.filter(
    ({ roots, blocked }) => !filter || [...roots, ...blocked].some((node) => matches(node, filter)),
  );
  return joined([
    ...findings
      .slice(0, MAX_ITEMS)
      .map((finding) => findingRows(finding, options, finding !== worstOf(verdict))),
    overflow(findings),
    ...noticeRows(verdict, options.fold, filter),
    heldRows(verdict, filter),
    blindSpotRows(verdict.blindSpots, viewState.expanded),
    titleRows(verdict),
    findings.length === 0 && !filter && verdict.queries.length > 0 ? SLICES_VIEW.rows(input) : [],
  ]);
}

function heldRows(verdict: LinkedVerdict, filter: string): Row[] {
  return heldNodes(verdict)
    .filter((node) => !filter || matches(node, filter))
    .slice(0, MAX_ITEMS)
    .map((node) => {
      const what = [span(` ${fullLabel(node)} `, 'strong'), span(predicateOf(node))];
      const line = [span(' HELD ', 'warn-badge'), ...what, span('  r releases it', 'faint')];
      return { ...paragraph(line, 2), key: `held ${node.id}`, node };
    });
}
