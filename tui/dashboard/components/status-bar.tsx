import { useMemo, type ReactElement } from 'react';
import { count } from '../../../collector/text/words.js';
import { serversOf } from '../../rows/headline.js';
import { span } from '../../rows/text.js';
import { clockTime, waitersSparkline } from '../chart.js';
import type { Shown } from '../shown.js';
import type { State } from '../state.js';
import { Bar, Box, Spans } from './terminal.js';

const SPARKLINE_COLUMNS = 12;

export function StatusBar({ state, shown }: { state: State; shown: Shown }): ReactElement {
  const { verdict, history, trouble } = shown;
  const sparkline = useMemo(
    () => waitersSparkline(history.waiters, SPARKLINE_COLUMNS),
    [history, history.waiters.at(-1)],
  );
  const servers = useMemo(() => [span(`  ${serversOf(verdict)}`, 'faint')], [verdict]);
  const serious = verdict.blindSpots.filter(({ minor }) => !minor).length;
  const status = [
    span(state.frozen ? ' PAUSED ' : '', 'warn-badge'),
    span(` ${clockTime(verdict.takenAt)} `, 'faint'),
    span(sparkline, 'code'),
    span(` ${verdict.waiting} waiting`),
    span(serious > 0 ? `  ${count(serious, 'blind spot')}` : '', 'warn'),
    span(trouble ? `  ${trouble}` : '', 'warn'),
    span(state.filter && state.mode.name !== 'filter' ? `  filter: ${state.filter}` : '', 'warn'),
  ];
  return (
    <Bar>
      <Spans line={status} />
      <Box flexGrow={1} flexBasis={0} justifyContent="flex-end">
        <Spans line={servers} />
      </Box>
    </Bar>
  );
}
