import type { Intervention } from '../../agent/agent.js';
import { assess, type Assessment } from '../../collector/advice/intervention.js';
import type { Node } from '../../collector/graph/node.js';
import type { Control } from '../../collector/recording/player.js';
import type { Verdict } from '../../collector/verdict/verdict.js';
import type { Row } from '../rows/rows.js';

export const VIEWS = ['Waits', 'Locks', 'Slices', 'History'] as const;

export type Mode =
  | { name: 'browse' }
  | { name: 'filter' }
  | { name: 'go'; text: string }
  | { name: 'help'; scroll: number }
  | { name: 'details'; node: Node; scroll: number }
  | { name: 'confirm'; request: Assessment };

export interface State {
  view: (typeof VIEWS)[number];
  mode: Mode;
  /** Null until there is a row to select. Once that row and its backend have left, nothing is selected. */
  selected: { key: string; backend: string | undefined; index: number } | null;
  filter: string;
  expanded: boolean;
  /** The verdict on show while paused. */
  frozen: Verdict | null;
  notice: string | null;
  /** Set for the application to carry out. */
  effect?: 'quit' | 'save' | Assessment | Control;
}

export const INITIAL_STATE: State = {
  view: 'Waits',
  mode: { name: 'browse' },
  selected: null,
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
  origin: Origin;
}

export type Origin = 'server' | 'recording' | 'capture';

const ACTION_KEYS = new Map<string, Intervention>([
  ['c', 'cancel'],
  ['t', 'terminate'],
  ['r', 'release'],
]);

const SKIP_MILLIS = { short: 10_000, long: 300_000 };
const REPLAY_KEYS = new Map<string, Control>([
  ['p', { name: 'toggle' }],
  [' ', { name: 'toggle' }],
  ['.', { name: 'step', by: 1 }],
  [',', { name: 'step', by: -1 }],
  ['+', { name: 'speed', by: 1 }],
  ['=', { name: 'speed', by: 1 }],
  ['-', { name: 'speed', by: -1 }],
  [']', { name: 'skip', millis: SKIP_MILLIS.short }],
  ['[', { name: 'skip', millis: -SKIP_MILLIS.short }],
  ['}', { name: 'skip', millis: SKIP_MILLIS.long }],
  ['{', { name: 'skip', millis: -SKIP_MILLIS.long }],
  ['n', { name: 'finding', by: 1 }],
  ['N', { name: 'finding', by: -1 }],
]);

/** The processes that `waitgraph hold` keeps. */
export const heldNodes = (verdict: Verdict | null): Node[] =>
  verdict?.nodes.filter(({ backend }) => backend?.hold) ?? [];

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

function select(stops: Row[], index: number): State['selected'] {
  const row = stops[index];
  return row ? { key: row.key!, backend: backendOf(row), index } : null;
}

/** The first row is selected from the moment that it is drawn, so that no other can take its place unnoticed. */
export const pinSelection = (state: State, { stops }: Shown): State =>
  state.selected ? state : { ...state, selected: select(stops, 0) };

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
  if (mode.name === 'go') {
    if (key === 'enter' && mode.text) return { ...browse, effect: { name: 'go', to: mode.text } };
    return key === 'enter' || key === 'escape'
      ? browse
      : { ...state, mode: { ...mode, text: typed(mode.text, key) } };
  }
  if (mode.name === 'confirm') {
    return key === 'y' && !pasted
      ? { ...browse, effect: mode.request }
      : { ...browse, notice: 'Nothing was done.' };
  }
  if (key === 'q') return { ...state, effect: 'quit' };
  if (shown.origin === 'recording' && mode.name !== 'help') {
    if (key === 'g') return { ...state, mode: { name: 'go', text: '' } };
    if (REPLAY_KEYS.has(key)) return { ...state, effect: REPLAY_KEYS.get(key) };
  }

  const index = selectedIndex(state, shown.stops);
  const node = mode.name === 'details' ? mode.node : shown.stops[index]?.node;
  const move = movement(key, shown.pageRows);
  if (mode.name !== 'help' && ACTION_KEYS.has(key)) return ask(state, ACTION_KEYS.get(key)!, node, shown);
  if (mode.name !== 'browse')
    return move
      ? { ...state, mode: { ...mode, scroll: clamp(mode.scroll + move, shown.maxScroll) } }
      : browse;
  if (move) {
    const next = index < 0 && Math.abs(move) === 1 ? (state.selected?.index ?? 0) : index + move;
    return { ...state, selected: select(shown.stops, clamp(next, shown.stops.length - 1)) ?? state.selected };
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
    case 's':
      // Text pasted by mistake must not leave a file for every s in it.
      if (pasted) return state;
      return shown.origin === 'server'
        ? { ...state, effect: 'save' }
        : { ...state, notice: `This is a ${shown.origin}: it is saved already.` };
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
  const filter = typed(state.filter, key);
  return filter === state.filter ? state : { ...state, filter, selected: INITIAL_STATE.selected };
}

function typed(text: string, key: string): string {
  if (key === 'backspace') return [...text].slice(0, -1).join('');
  return [...key].length === 1 ? text + key : text;
}

function ask(state: State, action: Intervention, node: Node | undefined, { origin, verdict }: Shown): State {
  if (origin !== 'server') return { ...state, notice: `This is a ${origin}: there is no server to act on.` };
  const confirm = (target: Node): State => {
    const request = assess(verdict!, target, action);
    return typeof request === 'string'
      ? { ...state, notice: request }
      : { ...state, mode: { name: 'confirm', request } };
  };
  if (action === 'release') {
    const held = heldNodes(verdict);
    const target = node?.backend?.hold ? node : held.length === 1 ? held[0] : undefined;
    if (target) return confirm(target);
    return { ...state, notice: held.length > 0 ? 'Select a held process to release.' : 'Nothing is held.' };
  }
  return node?.backend ? confirm(node) : { ...state, notice: `Select a backend to ${action}.` };
}
