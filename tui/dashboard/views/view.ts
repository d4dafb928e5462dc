import type { ReactElement } from 'react';
import type { LinkedVerdict } from '../../../collector/verdict/verdict.js';
import type { History } from '../../../collector/tracker/history.js';
import type { Row } from '../../rows/rows.js';
import type { RowListProps } from '../components/row-list.js';
import type { KeyHelp } from '../keys.js';

/** The verdict on show, and what led up to it. */
export interface Moment {
  verdict: LinkedVerdict;
  history: History;
}

export interface ViewInput<ViewState = unknown> extends Moment {
  filter: string;
  width: number;
  /** Of the whole screen. */
  height: number;
  viewState: ViewState;
}

export interface ViewProps<ViewState = unknown> extends Moment {
  filter: string;
  viewState: ViewState;
  /** For a `RowList`. Its height is all the room that the view has. */
  list: RowListProps;
}

/** One tab of the dashboard. Selecting, filtering, details and acting on a backend come with its rows. */
export interface View<ViewState = unknown> {
  name: string;
  /** What the help calls it. */
  subject: string;
  /** Its tab is hidden while this is false. */
  appliesTo?(verdict: LinkedVerdict): boolean;
  rows(input: ViewInput<ViewState>): Row[];
  /** Its rows can change while the verdict stays the same. */
  followsHistory?: boolean;
  /** For a view that draws more than its rows. */
  Layout?(this: void, props: ViewProps<ViewState>): ReactElement;

  initialState?: ViewState;
  /** Its next state, or undefined to leave the key to the dashboard, which keeps those that move, act or quit. */
  handleKey?(
    viewState: ViewState,
    key: string,
    selected: Row | undefined,
    moment: Moment,
  ): ViewState | undefined;
  keyHelp?: KeyHelp[];
  /** For the last line, in place of the usual keys. A replay keeps its own. */
  hints?: string;
}
