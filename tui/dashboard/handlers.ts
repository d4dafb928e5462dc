import type { Node } from '../../collector/graph/node.js';
import {
  assess,
  headlineFix,
  type Assessment,
  type Fix,
  type Intervention,
} from '../../collector/verdict/intervention.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import type { Row } from '../rows/rows.js';
import { heldNodes } from './held-nodes.js';
import { ACTION_KEYS, movement, REPLAY_KEYS } from './keys.js';
import { select, selectedIndex } from './selection.js';
import type { Shown, Stop } from './shown.js';
import type { Mode, State } from './state.js';
import type { Viewport } from './viewport.js';

export interface Press {
  key: string;
  /** It came in a burst with others. Pasted text never confirms anything. */
  pasted: boolean;
  shown: Shown;
  viewport: Viewport;
}

const BROWSE: Mode = { name: 'browse' };

const clamp = (value: number, max: number): number => Math.max(0, Math.min(max, value));

/** The state after a key. What must happen outside the screen is left in its `effect`. */
export function handleKey(current: State, press: Press): State {
  const state: State = { ...current, notice: null, effect: undefined };
  const { mode } = state;
  const { key, pasted, shown, viewport } = press;
  if (key === 'interrupt') return { ...state, effect: 'quit' };
  if (mode.name === 'filter') return editFilter(state, key);
  if (mode.name === 'go') return editTime(state, mode.text, key);
  if (mode.name === 'confirm') {
    return key === 'y' && !pasted
      ? { ...state, mode: BROWSE, effect: mode.request }
      : { ...state, mode: BROWSE, notice: 'Nothing was done.' };
  }
  if (key === 'q') return { ...state, effect: 'quit' };
  const row = shown.stops[selectedIndex(state, shown.stops)];
  const acted = mode.name !== 'help' && act(state, press, mode.name === 'details' ? mode.node : row?.node);
  if (acted) return acted;
  const move = movement(key, viewport.pageRows);
  if (mode.name !== 'browse')
    return {
      ...state,
      mode: move ? { ...mode, scroll: clamp(mode.scroll + move, viewport.maxScroll) } : BROWSE,
    };
  if (move) return moveSelection(state, move, shown.stops);
  return switchView(state, press) ?? passToView(state, press, row) ?? browse(state, press, row);
}

function moveSelection(state: State, move: number, stops: Stop[]): State {
  const index = selectedIndex(state, stops);
  const next = index < 0 && Math.abs(move) === 1 ? (state.selected?.index ?? 0) : index + move;
  return { ...state, selected: select(stops, clamp(next, stops.length - 1)) ?? state.selected };
}

function switchView(state: State, { key, shown: { tabs, view } }: Press): State | undefined {
  const step = { tab: 1, right: 1, left: tabs.length - 1 }[key];
  const next = step
    ? tabs[(tabs.indexOf(view) + step) % tabs.length]
    : tabs.find((_, index) => String(index + 1) === key);
  return next && { ...state, view: next.name, selected: null };
}

function passToView(state: State, { key, shown }: Press, row: Row | undefined): State | undefined {
  const next = shown.view.handleKey?.(shown.viewState, key, row, shown);
  return next === undefined
    ? undefined
    : { ...state, viewStates: { ...state.viewStates, [shown.view.name]: next } };
}

function browse(state: State, { key, pasted, shown }: Press, row: Row | undefined): State {
  switch (key) {
    case 'enter':
      return row?.node ? { ...state, mode: { name: 'details', node: row.node, scroll: 0 } } : state;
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
    return { ...state, mode: BROWSE, filter: key === 'enter' ? state.filter : '' };
  const filter = typed(state.filter, key);
  return filter === state.filter ? state : { ...state, filter, selected: null };
}

function editTime(state: State, text: string, key: string): State {
  if (key === 'enter' && text) return { ...state, mode: BROWSE, effect: { name: 'go', to: text } };
  if (key === 'enter' || key === 'escape') return { ...state, mode: BROWSE };
  return { ...state, mode: { name: 'go', text: typed(text, key) } };
}

function typed(text: string, key: string): string {
  if (key === 'backspace') return [...text].slice(0, -1).join('');
  return [...key].length === 1 ? text + key : text;
}

/** The keys that play a recording, or act on a server. */
function act(state: State, { key, pasted, shown }: Press, node: Node | undefined): State | undefined {
  const { origin, verdict } = shown;
  if (origin === 'trace' && key === 'S') return askForStacks(state, node, verdict);
  if (origin === 'recording' || origin === 'trace') {
    if (key === 'g') return { ...state, mode: { name: 'go', text: '' } };
    if (REPLAY_KEYS.has(key)) return { ...state, effect: REPLAY_KEYS.get(key) };
  }
  const action = ACTION_KEYS.get(key);
  if (!action && key !== 'f' && (key !== 'S' || pasted)) return undefined;
  if (origin !== 'server') return { ...state, notice: `This is a ${origin}: there is no server to act on.` };
  if (action) return ask(state, action, node, verdict);
  return key === 'f' ? propose(state, headlineFix(verdict)) : askForStacks(state, node, verdict);
}

/** A string is a refusal. */
const propose = (state: State, request: Assessment | Fix | string): State =>
  typeof request === 'string'
    ? { ...state, notice: request }
    : { ...state, mode: { name: 'confirm', request } };

function askForStacks(state: State, selected: Node | undefined, verdict: LinkedVerdict): State {
  const node = selected ?? verdict.findings[0]?.blocked[0] ?? verdict.findings[0]?.roots[0];
  return node
    ? { ...state, notice: 'Taking stacks…', effect: { stacksOf: node } }
    : { ...state, notice: 'Select a process to take its stack.' };
}

function ask(state: State, action: Intervention, node: Node | undefined, verdict: LinkedVerdict): State {
  const confirm = (target: Node): State => propose(state, assess(verdict, target, action));
  if (action === 'release') {
    const held = heldNodes(verdict);
    const target = node?.backend?.hold ? node : held.length === 1 ? held[0] : undefined;
    if (target) return confirm(target);
    return { ...state, notice: held.length > 0 ? 'Select a held process to release.' : 'Nothing is held.' };
  }
  return node?.backend ? confirm(node) : { ...state, notice: `Select a backend to ${action}.` };
}
