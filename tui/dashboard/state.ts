import type { SignalAction } from '../../agent/sql/signal.js';
import { maySignal } from '../../collector/advice/steps.js';
import { ownerOf, type Node } from '../../collector/graph.js';
import type { Verdict } from '../../collector/judge.js';
import type { Row } from '../rows.js';

export const VIEWS = ['Waits', 'Locks', 'Slices', 'History'] as const;

export interface Request {
  action: SignalAction;
  /** The backend as it was on the screen when the key was pressed. */
  target: Node;
}

export type Mode =
  | { name: 'browse' }
  | { name: 'filter' }
  | { name: 'help'; scroll: number }
  | { name: 'details'; node: Node; scroll: number }
  | ({ name: 'confirm' } & Request);

export interface State {
  view: (typeof VIEWS)[number];
  mode: Mode;
  /** By key, so that the selection stays on its row; by position once that row is gone. */
  selected: { key: string | null; index: number };
  filter: string;
  expanded: boolean;
  /** The verdict on show while paused. */
  frozen: Verdict | null;
  notice: string | null;
  /** Set for the application to carry out. */
  effect?: 'quit' | Request;
}

export const INITIAL_STATE: State = {
  view: 'Waits',
  mode: { name: 'browse' },
  selected: { key: null, index: 0 },
  filter: '',
  expanded: false,
  frozen: null,
  notice: null,
};

/** What a key acts on. */
export interface Shown {
  verdict: Verdict | null;
  stops: Row[];
  pageRows: number;
  maxScroll: number;
  canSignal: boolean;
}

export function selectedIndex({ selected }: State, stops: Row[]): number {
  const byKey = stops.findIndex(({ key }) => key === selected.key);
  return byKey >= 0 ? byKey : Math.min(selected.index, stops.length - 1);
}

function movement(key: string, pageRows: number): number | undefined {
  const moves: Record<string, number> = {
    up: -1,
    k: -1,
    down: 1,
    j: 1,
    pageUp: -pageRows,
    pageDown: pageRows,
    home: -Infinity,
    end: Infinity,
  };
  return moves[key];
}

const clamp = (value: number, max: number): number => Math.max(0, Math.min(max, value));

/** `key` is a character, or a name such as `up`. Pasted text never confirms anything. */
export function press(current: State, key: string, shown: Shown, pasted = false): State {
  const state: State = { ...current, notice: null, effect: undefined };
  const { mode } = state;
  const browse: State = { ...state, mode: { name: 'browse' } };
  if (key === 'interrupt') return { ...state, effect: 'quit' };
  if (mode.name === 'filter') return editFilter(state, key);
  if (mode.name === 'confirm') {
    return key === 'y' && !pasted
      ? { ...browse, effect: { action: mode.action, target: mode.target } }
      : { ...browse, notice: 'Nothing was done.' };
  }
  if (key === 'q') return { ...state, effect: 'quit' };

  const index = selectedIndex(state, shown.stops);
  const node = mode.name === 'details' ? mode.node : shown.stops[index]?.node;
  const move = movement(key, shown.pageRows);
  if (mode.name !== 'help' && (key === 'c' || key === 't'))
    return ask(state, key === 'c' ? 'cancel' : 'terminate', node, shown);
  if (mode.name !== 'browse')
    return move
      ? { ...state, mode: { ...mode, scroll: clamp(mode.scroll + move, shown.maxScroll) } }
      : browse;
  if (move) {
    const next = clamp(index + move, shown.stops.length - 1);
    return { ...state, selected: { key: shown.stops[next]?.key ?? null, index: next } };
  }
  const step = { tab: 1, right: 1, left: VIEWS.length - 1 }[key];
  const view = VIEWS[step ? (VIEWS.indexOf(state.view) + step) % VIEWS.length : Number(key) - 1];
  if (view) return { ...state, view, selected: INITIAL_STATE.selected };
  switch (key) {
    case 'enter':
      return node
        ? { ...state, mode: { name: 'details', node, scroll: 0 } }
        : { ...state, expanded: !state.expanded };
    case 'e':
      return { ...state, expanded: !state.expanded };
    case '/':
      return { ...state, mode: { name: 'filter' } };
    case 'escape':
      return { ...state, filter: '' };
    case 'p':
    case ' ':
      return { ...state, frozen: state.frozen ? null : shown.verdict };
    case '?':
    case 'h':
      return { ...state, mode: { name: 'help', scroll: 0 } };
    default:
      return state;
  }
}

function editFilter(state: State, key: string): State {
  if (key === 'enter' || key === 'escape')
    return { ...state, mode: { name: 'browse' }, filter: key === 'enter' ? state.filter : '' };
  if (key === 'backspace') return { ...state, filter: [...state.filter].slice(0, -1).join('') };
  return [...key].length === 1
    ? { ...state, filter: state.filter + key, selected: INITIAL_STATE.selected }
    : state;
}

function ask(state: State, action: SignalAction, node: Node | undefined, { canSignal }: Shown): State {
  if (!canSignal) return { ...state, notice: 'This is a capture: there is no server to act on.' };
  if (!node?.backend) return { ...state, notice: `Select a backend to ${action}.` };
  const target = ownerOf(node);
  if (!maySignal(target))
    return { ...state, notice: `waitgraph does not signal a ${target.backend!.type} process.` };
  return { ...state, mode: { name: 'confirm', action, target } };
}
