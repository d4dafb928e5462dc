import type { DOMElement } from 'ink';
import { useLayoutEffect, useRef, useState, type ReactElement } from 'react';
import { keysOf } from '../keys.js';
import { selectedIndex } from '../selection.js';
import type { Shown } from '../shown.js';
import type { State } from '../state.js';
import { ConfirmDialog } from './confirm-dialog.js';
import { DetailsPanel } from './details-panel.js';
import { Header } from './header.js';
import { HelpPanel } from './help-panel.js';
import { Prompt } from './prompt.js';
import { RowList, type Room } from './row-list.js';
import { StacksPanel } from './stacks-panel.js';
import { StatusBar } from './status-bar.js';
import { Tabs } from './tabs.js';
import { Box, useTerminal } from './terminal.js';

interface Props {
  state: State;
  shown: Shown;
  columns: number;
  height: number;
  onKeys: (keys: string[]) => void;
  onViewport: Room['onViewport'];
}

/** The whole screen. It draws the state that it is given, and changes none of it. */
export function Dashboard({ state, shown, columns, height, onKeys, onViewport }: Props): ReactElement {
  const { ink } = useTerminal();
  ink.useInput((input, key) => onKeys(keysOf(input, key)));
  // The body gets the room that the bars leave, and must know it to choose the rows in sight.
  const body = useRef<DOMElement>(null);
  const [bodyHeight, setBodyHeight] = useState(height);
  useLayoutEffect(() => void (body.current && setBodyHeight(ink.measureElement(body.current).height)));
  return (
    <Box flexDirection="column" width={columns} height={height}>
      <Header shown={shown} columns={columns} />
      <Tabs tabs={shown.tabs} current={shown.view} />
      <Box ref={body} flexDirection="column" flexGrow={1} flexBasis={0} minHeight={1} overflowY="hidden">
        <Body state={state} shown={shown} room={{ columns, height: bodyHeight, onViewport }} />
      </Box>
      <StatusBar state={state} shown={shown} />
      <Prompt state={state} shown={shown} />
    </Box>
  );
}

function Body({ state, shown, room }: { state: State; shown: Shown; room: Room }): ReactElement {
  const { mode, filter } = state;
  const { verdict, history, view, viewState, rows, stops } = shown;
  if (mode.name === 'help') return <HelpPanel shown={shown} scroll={mode.scroll} {...room} />;
  if (mode.name === 'confirm') return <ConfirmDialog request={mode.request} {...room} />;
  if (mode.name === 'stacks') return <StacksPanel stacks={mode.stacks} scroll={mode.scroll} {...room} />;
  if (mode.name === 'details')
    return <DetailsPanel node={mode.node} verdict={verdict} scroll={mode.scroll} {...room} />;
  const list = { rows, selected: stops[selectedIndex(state, stops)], ...room };
  if (!view.Layout) return <RowList {...list} />;
  return (
    <view.Layout list={list} verdict={verdict} history={history} filter={filter} viewState={viewState} />
  );
}
