import type { Stacks } from '../../../collector/stacks/stacks.js';
import type { DashboardInput } from '../shown.js';
import type { State } from '../state.js';

export type Effect = Exclude<State['effect'], 'quit' | undefined>;

/** Where the dashboard's verdicts come from. */
export interface Source {
  view(columns: number): DashboardInput;
  /** Calls `changed` whenever there is something new to show, until `ended`. */
  run(changed: () => void, ended: AbortSignal): Promise<unknown>;
  /** Returns what to tell or show the user. */
  carryOut(effect: Effect): Promise<string | Stacks | undefined>;
}
