import type * as Ink from 'ink';
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import type { ReactElement } from 'react';
import { messageOf } from '../../agent/errors.js';
import type { Stacks } from '../../collector/stacks/stacks.js';
import { capitalised } from '../../collector/text/words.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import { toAscii } from '../rows/text.js';
import { Dashboard } from './components/dashboard.js';
import { TerminalContext } from './components/terminal.js';
import { handleKey } from './handlers.js';
import { followFirstRow } from './selection.js';
import { shownOf, type Shown } from './shown.js';
import { sourceFor, type SourceOptions } from './sources/sources.js';
import { INITIAL_STATE, type State } from './state.js';
import type { Viewport } from './viewport.js';

export type DashboardOptions = SourceOptions & {
  ascii: boolean;
  /** Ends the dashboard from outside. */
  signal: AbortSignal;
};

const ENTER_SCREEN = '\x1b[?1049h\x1b[H';
const LEAVE_SCREEN = '\x1b[?1049l\x1b[?25h';
const CLEAR_SCREEN = '\x1b[2J\x1b[H';
/** For this long after a key, another is likely. A new verdict then shares its frame, and does not hold it up. */
const TYPING_MILLIS = 250;

/** Runs until the user quits, and returns the last verdict. The caller loads Ink, which only `import()` can. */
export async function runDashboard(ink: typeof Ink, options: DashboardOptions): Promise<LinkedVerdict> {
  const { stdout } = process;
  const { ascii, signal } = options;
  const quit = new AbortController();
  const ended = AbortSignal.any([signal, quit.signal]);
  const source = sourceFor(options);
  const terminal = { ink, ascii, color: !process.env.NO_COLOR };
  let state = INITIAL_STATE;
  let shown: Shown;
  let viewport: Viewport = { pageRows: 1, maxScroll: 0 };
  let pressedAt = -Infinity;
  let frame: NodeJS.Immediate | undefined;
  let putOff: NodeJS.Timeout | undefined;

  const screen = (): ReactElement => {
    const columns = stdout.columns || 80;
    // Ink repaints everything, with a flicker, once its output reaches the last row.
    const height = (stdout.rows || 24) - 1;
    shown = shownOf(state, source.view(columns), columns, height);
    state = followFirstRow(state, shown);
    return (
      <TerminalContext value={terminal}>
        <Dashboard
          state={state}
          shown={shown}
          columns={columns}
          height={height}
          onKeys={onKeys}
          onViewport={(next) => void (viewport = next)}
        />
      </TerminalContext>
    );
  };
  const update = (next: State): void => {
    state = next;
    const element = screen();
    clearTimeout(putOff);
    // All the keys that have come meanwhile get one frame.
    clearImmediate(frame);
    frame = setImmediate(() => ended.aborted || app.rerender(element));
  };
  const onChange = (): void => {
    const millis = pressedAt + TYPING_MILLIS - performance.now();
    if (millis <= 0) return update(state);
    clearTimeout(putOff);
    putOff = setTimeout(() => update(state), millis).unref();
  };
  const onKeys = (keys: string[]): void => {
    pressedAt = performance.now();
    for (const key of keys) {
      const { effect, ...next } = handleKey(state, { key, pasted: keys.length > 1, shown, viewport });
      update(next);
      if (effect === 'quit') quit.abort();
      else if (effect)
        void source
          .carryOut(effect)
          .catch((error: unknown) => `${capitalised(messageOf(error))}.`)
          .then((outcome) => update(withOutcome(state, outcome)));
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
  const app = ink.render(screen(), {
    stdout: ascii ? withAsciiEllipsis(stdout) : stdout,
    exitOnCtrlC: false,
    patchConsole: false,
    // Ink's own limit would make a key that follows a frame wait for 34 ms.
    maxFps: Infinity,
  });
  stdout.on('resize', onResize);
  try {
    const aborted = ended.aborted ? Promise.resolve() : once(ended, 'abort');
    // Printed where it happens, a crash would vanish with the alternate screen.
    const crashed = once(process, 'uncaughtException').then(([error]) => Promise.reject(error as Error));
    await Promise.race([aborted, crashed, app.waitUntilExit(), source.run(onChange, ended)]);
    return source.view(0).verdict;
  } finally {
    quit.abort();
    stdout.off('resize', onResize);
    app.unmount();
    process.off('exit', leaveScreen);
    leaveScreen();
  }
}

/** Stacks that come late do not replace a question, or something that is being typed. */
function withOutcome(state: State, outcome: string | Stacks | undefined): State {
  if (typeof outcome !== 'object') return { ...state, notice: outcome ?? null };
  const isFree = state.mode.name === 'browse' || 'scroll' in state.mode;
  return isFree ? { ...state, notice: null, mode: { name: 'stacks', stacks: outcome, scroll: 0 } } : state;
}

/** Ink marks the text that it cuts short with a character that cannot be chosen. */
function withAsciiEllipsis(stream: NodeJS.WriteStream): NodeJS.WriteStream {
  const write = (text: string, done?: () => void): boolean => stream.write(text.replace(/…/g, toAscii), done);
  return new Proxy(stream, {
    get: (target, name): unknown => (name === 'write' ? write : Reflect.get(target, name)),
  });
}

function leaveScreen(): void {
  try {
    writeSync(process.stdout.fd, LEAVE_SCREEN);
  } catch {
    // The terminal is gone, so there is nothing to restore.
  }
}
