import { useMemo, type ReactElement } from 'react';
import type { History } from '../../../collector/tracker/history.js';
import { fit } from '../../rows/text.js';
import { waitersChart } from '../chart.js';
import { RowList, type RowListProps } from './row-list.js';
import { Bars } from './terminal.js';

const CHART_ROWS = { least: 9, most: 12 };

type Props = { list: RowListProps; history: History; chartRoom: number };

/** The chart of waiters is left out where `chartRoom` is too little to read it. */
export function ListOverChart({ list, history, chartRoom }: Props): ReactElement {
  const { columns } = list;
  const height = chartRoom >= CHART_ROWS.least ? Math.min(chartRoom, CHART_ROWS.most) : 0;
  const lines = useMemo(() => {
    const chart = height > 0 ? waitersChart(history.waiters, columns, height) : [];
    return chart.map((line) => fit(line, columns));
  }, [history, history.waiters.at(-1), columns, height]);
  return (
    <>
      <RowList {...list} height={list.height - height} />
      <Bars lines={lines} />
    </>
  );
}
