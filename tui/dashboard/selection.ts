import type { Row } from '../rows/rows.js';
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

export function select(stops: Row[], index: number): State['selected'] {
  const row = stops[index];
  return row ? { key: row.key!, backend: backendOf(row), index } : null;
}

/** The first row is selected from the moment that it is drawn, so that no other can take its place unnoticed. */
export const pinSelection = (state: State, stops: Row[]): State =>
  state.selected ? state : { ...state, selected: select(stops, 0) };
