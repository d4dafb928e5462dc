import type { Node } from '../../collector/graph/node.js';
import type { Row } from '../rows/rows.js';
import type { Shown, Stop } from './shown.js';
import type { State } from './state.js';

/** A pid can come back as another session. */
const backendOf = ({ node }: Row): string | undefined =>
  node?.backend && `${node.id} ${node.backend.startedAt}`;

/** -1 if the selection has left. A backend is followed from row to row, as its finding changes. */
export function selectedIndex({ selected }: State, stops: Row[]): number {
  if (!selected) return stops.length > 0 ? 0 : -1;
  const isSame = (row: Row): boolean => backendOf(row) === selected.backend;
  const index = stops.findIndex((row) => row.key === selected.key && isSame(row));
  return index >= 0 || selected.backend === undefined ? index : stops.findIndex(isSame);
}

export function select(stops: Stop[], index: number): State['selected'] {
  const row = stops[index];
  return row ? { key: row.key, backend: backendOf(row), index } : null;
}

/**
 * The first row is the worst finding's root, so the selection follows it until the user moves. But a key that was meant for a root
 * must not reach whoever takes its place: once that root has left, nothing is selected until a new finding comes first.
 */
export function followFirstRow(state: State, { stops, verdict, origin }: Shown): State {
  const { selected, mode } = state;
  if (mode.name === 'confirm' || (selected && !selected.automatic)) return state;
  if (origin === 'server' && selected?.automatic?.isRoot && selectedIndex(state, stops) < 0) {
    const earlier = selected.automatic.leftWaiting;
    const leftWaiting = new Set(
      verdict.nodes.filter((node) => isWaiting(node) && (earlier?.has(node.id) ?? true)).map(({ id }) => id),
    );
    const [worst] = verdict.findings;
    if (!worst || worst.blocked.some(({ id }) => leftWaiting.has(id)))
      return { ...state, selected: { ...selected, automatic: { isRoot: true, leftWaiting } } };
  }
  const [first, node] = [select(stops, 0), stops[0]?.node];
  const isRoot =
    node?.backend !== undefined &&
    verdict.findings.some(({ kind, roots }) => kind !== 'contended' && roots.includes(node));
  return { ...state, selected: first && { ...first, automatic: { isRoot } } };
}

/** A wait for a lock counts from the first look that shows it, before it is in the graph. */
const isWaiting = ({ wait, backend }: Node): boolean => Boolean(wait) || backend?.waitEvent?.type === 'Lock';
