import type { ReactElement } from 'react';
import { span } from '../../rows/text.js';
import type { View } from '../views/view.js';
import { Bar, Box, Spans, useTerminal } from './terminal.js';

export function Tabs({ tabs, current }: { tabs: View[]; current: View }): ReactElement {
  const { ascii, color } = useTerminal();
  const labels = tabs.map((view, index) =>
    view === current
      ? span(`[${index + 1} ${view.name}]`, 'current')
      : span(` ${index + 1} ${view.name} `, 'faint'),
  );
  return (
    <Bar>
      <Spans line={[span('─', 'faint'), ...labels]} />
      <Box
        flexGrow={1}
        borderStyle={ascii ? 'classic' : 'single'}
        borderDimColor={color}
        borderBottom={false}
        borderLeft={false}
        borderRight={false}
      />
    </Bar>
  );
}
