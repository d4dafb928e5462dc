import { render } from 'ink';
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ReactElement } from 'react';
import { messageOf } from '../../agent/errors.js';
import { History } from '../../collector/history.js';
import type { Verdict } from '../../collector/judge.js';
import { LOOK_GAP_MILLIS, type Monitor } from '../../collector/monitor.js';
import { App } from './app.js';
import { layOut } from './screen.js';
import { INITIAL_STATE, press, type Request, type Shown, type State } from './state.js';

export interface DashboardOptions {
  /** What to show until the monitor has looked again. */
  first: Verdict;
  /** Without one, `first` is all there is, and `banner` says why. */
  monitor?: Monitor;
  banner?: string;
  intervalMillis: number;
  ascii: boolean;
  /** Ends the dashboard from outside. */
  signal: AbortSignal;
}

const ENTER_SCREEN = '\x1b[?1049h\x1b[H';
const LEAVE_SCREEN = '\x1b[?1049l\x1b[?25h';
const CLEAR_SCREEN = '\x1b[2J\x1b[H';

/** Runs until the user quits, and returns the last verdict. */
export async function runDashboard({
  first,
  monitor,
  banner,
  intervalMillis,
  ascii,
  signal,
}: DashboardOptions): Promise<Verdict> {
  const { stdout } = process;
  const quit = new AbortController();
  const ended = AbortSignal.any([signal, quit.signal]);
  const history = new History();
  let verdict = first;
  let state = INITIAL_STATE;
  let shown: Shown;
  history.add(first);

  const screen = (): ReactElement => {
    // Ink repaints everything, with a flicker, once its output reaches the last row.
    const frame = layOut({
      state,
      verdict,
      history,
      banner,
      columns: stdout.columns || 80,
      rows: (stdout.rows || 24) - 1,
    });
    shown = frame.shown;
    return <App lines={frame.lines} ascii={ascii} color={!process.env.NO_COLOR} onKeys={onKeys} />;
  };
  const update = (next: State): void => {
    state = next;
    if (!ended.aborted) app.rerender(screen());
  };
  const onKeys = (keys: string[]): void => {
    for (const key of keys) {
      update(press(state, key, shown, keys.length > 1));
      if (state.effect === 'quit') quit.abort();
      else if (state.effect)
        void carryOut(monitor!, state.effect).then((notice) =>
          update({ ...state, notice, effect: undefined }),
        );
    }
  };
  const onResize = (): void => {
    // The terminal has rewrapped the old frame, so Ink no longer knows what to erase.
    app.clear();
    stdout.write(CLEAR_SCREEN);
    update(state);
  };
  const watch = async (live: Monitor): Promise<void> => {
    while (
      await sleep(verdict.confirmed ? intervalMillis : LOOK_GAP_MILLIS, true, { signal: ended }).catch(
        () => false,
      )
    ) {
      verdict = await live.next();
      history.add(verdict);
      update(state);
    }
  };

  stdout.write(ENTER_SCREEN);
  process.on('exit', leaveScreen);
  const app = render(screen(), { exitOnCtrlC: false, patchConsole: false });
  stdout.on('resize', onResize);
  try {
    const aborted = new Promise((resolve) =>
      ended.aborted ? resolve(undefined) : ended.addEventListener('abort', resolve),
    );
    // Printed where it happens, a crash would vanish with the alternate screen.
    const crashed = once(process, 'uncaughtException').then(([error]) => Promise.reject(error as Error));
    await Promise.race([aborted, crashed, app.waitUntilExit(), ...(monitor ? [watch(monitor)] : [])]);
    return verdict;
  } finally {
    quit.abort();
    stdout.off('resize', onResize);
    app.unmount();
    process.off('exit', leaveScreen);
    leaveScreen();
  }
}

function leaveScreen(): void {
  try {
    writeSync(process.stdout.fd, LEAVE_SCREEN);
  } catch {
    // The terminal is gone, so there is nothing to restore.
  }
}

async function carryOut(monitor: Monitor, { action, target }: Request): Promise<string> {
  try {
    return (await monitor.signal(target, action))
      ? `Asked ${target.label} to ${action}.`
      : `Nothing was done: ${target.label} has ended or moved on to another transaction.`;
  } catch (error) {
    return `Could not ${action} ${target.label}: ${messageOf(error)}`;
  }
}
