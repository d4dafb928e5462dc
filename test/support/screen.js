import * as ink from 'ink';
import { stripVTControlCharacters } from 'node:util';
import { createElement } from 'react';
import { History } from '../../dist/collector/tracker/history.js';
import { Dashboard } from '../../dist/tui/dashboard/components/dashboard.js';
import { TerminalContext } from '../../dist/tui/dashboard/components/terminal.js';
import { handleKey } from '../../dist/tui/dashboard/handlers.js';
import { shownOf } from '../../dist/tui/dashboard/shown.js';
import { INITIAL_STATE } from '../../dist/tui/dashboard/state.js';

/** The lines that Ink draws for a verdict, after these keys. */
export function screen(
  verdict,
  { view = null, columns = 80, height = 23, keys = [], views, earlier = [verdict], ascii = false } = {},
) {
  const history = new History();
  for (const each of [...earlier, verdict]) history.add(each);
  let state = { ...INITIAL_STATE, view };
  let shown, viewport;
  const draw = () => {
    shown = shownOf(state, { verdict, history, origin: 'server' }, columns, height, views);
    const props = {
      state,
      shown,
      columns,
      height,
      onKeys() {},
      onViewport: (next) => void (viewport = next),
    };
    const value = { ink: { ...ink, useInput() {} }, ascii, color: true };
    return ink.renderToString(createElement(TerminalContext, { value }, createElement(Dashboard, props)), {
      columns,
    });
  };
  for (const key of keys) {
    draw();
    state = handleKey(state, { key, pasted: false, shown, viewport });
  }
  return stripVTControlCharacters(draw()).split('\n');
}
