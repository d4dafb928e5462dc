import type * as Ink from 'ink';
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import type { ReactElement } from 'react';
import { messageOf } from '../../agent/errors.js';
import { capitalised } from '../../collector/text/words.js';
import type { Verdict } from '../../collector/verdict/verdict.js';
import { App } from './app.js';
import { layOut } from './screen.js';
import { sourceFor, type SourceOptions } from './sources.js';
import { INITIAL_STATE, pinSelection, press, type Shown, type State } from './state.js';

export type DashboardOptions = SourceOptions & {
  ascii: boolean;
  /** Ends the dashboard from outside. */
  signal: AbortSignal;
};

const ENTER_SCREEN = '\x1b[?1049h\x1b[H';
const LEAVE_SCREEN = '\x1b[?1049l\x1b[?25h';
const CLEAR_SCREEN = '\x1b[2J\x1b[H';

/** Runs until the user quits, and returns the last verdict. The caller loads Ink, which only `import()` can. */
export async function runDashboard(ink: typeof Ink, options: DashboardOptions): Promise<Verdict> {
  const { stdout } = process;
  const { ascii, signal } = options;
  const quit = new AbortController();
  const ended = AbortSignal.any([signal, quit.signal]);
  const source = sourceFor(options);
  let state = INITIAL_STATE;
  let shown: Shown;

  const screen = (): ReactElement => {
    const columns = stdout.columns || 80;
    // Ink repaints everything, with a flicker, once its output reaches the last row.
    const frame = layOut({ ...source.view(columns), state, columns, rows: (stdout.rows || 24) - 1 });
    shown = frame.shown;
    state = pinSelection(state, shown);
    return <App ink={ink} lines={frame.lines} ascii={ascii} color={!process.env.NO_COLOR} onKeys={onKeys} />;
  };
  const update = (next: State): void => {
    state = next;
    if (!ended.aborted) app.rerender(screen());
  };
  const onKeys = (keys: string[]): void => {
    for (const key of keys) {
      const { effect, ...next } = press(state, key, shown, keys.length > 1);
      update(next);
      if (effect === 'quit') quit.abort();
      else if (effect)
        void source
          .carryOut(effect)
          .catch((error: unknown) => `${capitalised(messageOf(error))}.`)
          .then((notice) => update({ ...state, notice: notice ?? null }));
    }
  };
  const onResize = (): void => {
    // The terminal has rewrapped the old frame, so Ink no longer knows what to erase.
    app.clear();
    stdout.write(CLEAR_SCREEN);
    update(state);
  };

  stdout.write(ENTER_SCREEN);
  process.on('exit', leaveScreen);
  const app = ink.render(screen(), { exitOnCtrlC: false, patchConsole: false });
  stdout.on('resize', onResize);
  try {
    const aborted = new Promise((resolve) =>
      ended.aborted ? resolve(undefined) : ended.addEventListener('abort', resolve),
    );
    // Printed where it happens, a crash would vanish with the alternate screen.
    const crashed = once(process, 'uncaughtException').then(([error]) => Promise.reject(error as Error));
    await Promise.race([aborted, crashed, app.waitUntilExit(), source.run(() => update(state), ended)]);
    return source.view(0).verdict;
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
