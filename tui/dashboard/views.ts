import { fullLabel, predicateOf } from '../../collector/graph/describe.js';
import { duration, listOf } from '../../collector/text/words.js';
import { heldLocks, type HeldLock } from '../../collector/verdict/held-locks.js';
import type { Verdict } from '../../collector/verdict/verdict.js';
import type { History } from '../../collector/watch/history.js';
import { findingRows, hasSeveralServers } from '../rows/finding-rows.js';
import { blindSpotRows, joined, matches, paragraph, titleRows, type Row } from '../rows/rows.js';
import { SLICE_LEGEND, sliceRows } from '../rows/slice-rows.js';
import { pad, span, type Line } from '../rows/text.js';
import { clockTime } from './chart.js';
import { probeRows } from './probe-rows.js';
import { heldNodes, type State } from './state.js';

const FOLD = 3;
const EXPANDED_FOLD = 200;
/** Past this many findings, locks or queries, the filter finds the rest. */
const MAX_ITEMS = 200;
const QUEUE_SHOWN = 3;

const note = (text: string): Row => paragraph([span(text, 'faint')]);
const overflow = (items: unknown[]): Row[] =>
  items.length > MAX_ITEMS
    ? [{ ...note(`and ${items.length - MAX_ITEMS} more; press / to filter`), key: 'overflow' }]
    : [];

let latest: { verdict: Verdict; settings: string; rows: Row[] } | undefined;

/** Most keys only move the selection, and must not pay for a walk over 10,000 nodes. */
export function viewRows(state: State, verdict: Verdict, history: History, width: number): Row[] {
  const settings = [state.view, state.expanded, width, state.filter].join();
  if (state.view === 'History' || latest?.verdict !== verdict || latest.settings !== settings)
    latest = { verdict, settings, rows: freshRows(state, verdict, history, width) };
  return latest.rows;
}

function freshRows(
  { view, filter, expanded }: State,
  verdict: Verdict,
  history: History,
  width: number,
): Row[] {
  const rows = {
    Waits: () => waitsRows(verdict, filter, expanded, width),
    Locks: () => locksRows(verdict, history, filter, width),
    Slices: () => slicesRows(verdict, filter, width),
    History: () =>
      joined([historyRows(history, filter), history.probes ? probeRows(history.probes, filter, width) : []]),
  }[view]();
  return rows.length === 0 && filter ? [note('Nothing matches the filter. Esc clears it.')] : rows;
}

function waitsRows(verdict: Verdict, filter: string, expanded: boolean, width: number): Row[] {
  const options = {
    fold: expanded ? EXPANDED_FOLD : FOLD,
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
      .map((finding) => findingRows(finding, options, finding !== verdict.findings[0])),
    overflow(findings),
    heldRows(verdict, filter),
    blindSpotRows(verdict.blindSpots),
    titleRows(verdict),
    findings.length === 0 && !filter && verdict.queries.length > 0 ? slicesRows(verdict, filter, width) : [],
  ]);
}

function heldRows(verdict: Verdict, filter: string): Row[] {
  return heldNodes(verdict)
    .filter((node) => !filter || matches(node, filter))
    .slice(0, MAX_ITEMS)
    .map((node) => ({
      ...paragraph(
        [
          span(' HELD ', 'warn-badge'),
          span(` ${fullLabel(node)} `, 'strong'),
          span(predicateOf(node)),
          span('  r releases it', 'faint'),
        ],
        2,
      ),
      key: `held ${node.id}`,
      node,
    }));
}

const heldIn = new WeakMap<Verdict, HeldLock[]>();

function locksRows(verdict: Verdict, { probes }: History, filter: string, width: number): Row[] {
  const isWanted = ({ holder, object, mode }: HeldLock): boolean =>
    `${object} ${mode}`.toLowerCase().includes(filter.toLowerCase()) || matches(holder, filter);
  if (!heldIn.has(verdict)) heldIn.set(verdict, heldLocks(verdict));
  const enqueues = filter ? heldIn.get(verdict)!.filter(isWanted) : heldIn.get(verdict)!;
  if (enqueues.length === 0) return filter ? [] : [note('No locks are held.')];
  const holderColumns = Math.max(16, Math.floor(width / 4));
  const columns = (
    holder: string,
    object: string,
    mode: string,
    age: string,
    queue: string,
    tone: 'faint' | 'plain' | 'warn',
  ): Line => [
    ...pad([span(holder, tone)], holderColumns - 1),
    ...pad([span(` ${object}`, tone)], width - holderColumns - 34),
    ...pad([span(` ${mode.replace(/Lock$/, '')}`, tone)], 21),
    span(`${age.padStart(8)}${queue.padStart(6)}`, tone),
  ];
  const rows = enqueues.slice(0, MAX_ITEMS).flatMap(({ holder, object, mode, ageMillis, queue }): Row[] => {
    const { instance, backend } = holder;
    const granted =
      backend && probes?.grants.since({ server: instance.server, pid: backend.pid, mode, object });
    const isExact = granted !== undefined && granted <= verdict.takenAt;
    const age = isExact
      ? `=${duration(verdict.takenAt - granted)}`
      : ageMillis === null
        ? ''
        : duration(ageMillis);
    const line = columns(
      `${backend?.hold ? 'HELD ' : ''}${fullLabel(holder)}`,
      object,
      mode,
      age,
      queue.length > 0 ? String(queue.length) : '',
      queue.length > 0 || backend?.hold ? 'warn' : 'plain',
    );
    const first = queue
      .slice(0, QUEUE_SHOWN)
      .map((entry) => `${entry.waiter.label} (${entry.mode.replace(/Lock$/, '')})`);
    const waiters = listOf(
      queue.length > QUEUE_SHOWN ? [...first, `${queue.length - QUEUE_SHOWN} more`] : first,
    );
    return [
      { line, key: `${holder.id} ${object} ${mode}`, node: holder },
      ...(waiters ? [paragraph([span(`└─ ${waiters}`, 'faint')], 3)] : []),
    ];
  });
  return [
    { line: columns('HOLDER', 'OBJECT', 'MODE', 'TXN AGE', 'QUEUE', 'faint') },
    ...rows,
    ...overflow(enqueues),
    ...(probes ? [note('An age with = is that of the lock itself, from probes.')] : []),
  ];
}

function slicesRows({ queries, instances }: Verdict, filter: string, width: number): Row[] {
  const wanted = queries.filter(
    ({ cells }) => !filter || cells.some(({ node }) => node && matches(node, filter)),
  );
  if (wanted.length > 0)
    return joined([
      ...wanted.slice(0, MAX_ITEMS).map((query) => sliceRows(query, width)),
      overflow(wanted),
      [note(SLICE_LEGEND)],
    ]);
  if (filter) return [];
  return [
    note(
      instances.some(({ cluster }) => cluster)
        ? 'No query is running on the segments.'
        : 'Only Greenplum queries have slices.',
    ),
  ];
}

function historyRows({ resolved }: History, filter: string): Row[] {
  const rows = resolved
    .filter(({ summary }) => summary.toLowerCase().includes(filter.toLowerCase()))
    .map(({ kind, summary, lastedMillis, endedAt }) => ({
      ...paragraph(
        [span(`${clockTime(endedAt)} ${kind} for ${duration(lastedMillis)}: `, 'strong'), span(summary)],
        9,
      ),
      key: `${endedAt} ${summary}`,
    }));
  return [note('Recently resolved'), ...(rows.length > 0 ? rows : [{ line: [span('None.')] }])];
}
