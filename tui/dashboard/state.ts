import type { Assessment, Fix } from '../../collector/verdict/intervention.js';
import type { Node } from '../../collector/graph/node.js';
import type { Control } from '../../collector/recording/player.js';
import type { Stacks } from '../../collector/stacks/stacks.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';

export type Mode =
  | { name: 'browse' }
  | { name: 'filter' }
  | { name: 'go'; text: string }
  | { name: 'help'; scroll: number }
  | { name: 'details'; node: Node; scroll: number }
  | { name: 'stacks'; stacks: Stacks; scroll: number }
  | { name: 'confirm'; request: Assessment | Fix };

export interface Selection {
  key: string;
  backend: string | undefined;
  index: number;
  /** Absent if the user chose it. Until then it follows the first row. */
  automatic?: {
    isRoot: boolean;
    /** Once that root has left: the nodes that have been waiting ever since. */
    leftWaiting?: Set<string>;
  };
}

export interface State {
  /** The name of the view that the user chose. */
  view: string | null;
  /** What each view keeps for itself, by its name. */
  viewStates: Record<string, unknown>;
  mode: Mode;
  /** Null while there is no row to select. Once the row and its backend have left, nothing is selected. */
  selected: Selection | null;
  filter: string;
  /** The verdict on show while paused. */
  frozen: LinkedVerdict | null;
  notice: string | null;
  /** Set for the application to carry out. */
  effect?: 'quit' | 'save' | Assessment | Fix | Control | { stacksOf: Node };
}

export const INITIAL_STATE: State = {
  view: null,
  viewStates: {},
  mode: { name: 'browse' },
  selected: null,
  filter: '',
  frozen: null,
  notice: null,
};
