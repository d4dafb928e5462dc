import { useMemo, type ReactElement } from 'react';
import type { History } from '../../../collector/tracker/history.js';
import { fit } from '../../rows/text.js';
import { waitersChart } from '../chart.js';
import { RowList, type RowListProps } from './row-list.js';
import { Bar, Spans } from './terminal.js';

const CHART_ROWS = { least: 9, most: 12 };

/** The chart of waiters is left out where `chartRoom` is too little to read it. */
export function ListOverChart({
  list,
  history,
  chartRoom,
}: {
  list: RowListProps;
  history: History;
  chartRoom: number;
}): ReactElement {
  const height = chartRoom >= CHART_ROWS.least ? Math.min(chartRoom, CHART_ROWS.most) : 0;
  return (
    <>
      <RowList {...list} height={list.height - height} />
      {height > 0 && <WaitersChart history={history} columns={list.columns} height={height} />}
    </>
  );
}

function WaitersChart({
  history,
  columns,
  height,
}: {
  history: History;
  columns: number;
  height: number;
}): ReactElement[] {
  const lines = useMemo(
    () => waitersChart(history.waiters, columns, height).map((line) => fit(line, columns)),
    [history, history.waiters.at(-1), columns, height],
  );
  return lines.map((line, index) => (
    <Bar key={index}>
      <Spans line={line} />
    </Bar>
  ));
}
