import { memo, useLayoutEffect, type ReactElement } from 'react';
import type { Row } from '../../rows/rows.js';
import { fit, span, wrap, type Line } from '../../rows/text.js';
import { GUTTER, type Viewport } from '../viewport.js';
import { Box, Spans } from './terminal.js';

/** The room that a list or panel has, and where it reports how far it can move. */
export interface Room {
  columns: number;
  height: number;
  onViewport: (viewport: Viewport) => void;
}

export interface RowListProps extends Room {
  rows: Row[];
  /** Kept in the middle, unless `scroll` is given. */
  selected?: Row;
  scroll?: number;
}

const MORE_BELOW = [span('… more below', 'faint')];

const wrapped = new WeakMap<Row, { columns: number; lines: Line[] }>();

/** The same lines every time, so that those that stay in place are not rendered again. */
function linesOf(row: Row, columns: number): Line[] {
  const known = wrapped.get(row);
  if (known?.columns === columns) return known.lines;
  const lines = row.indent ? wrap(row.line, columns - GUTTER, row.indent) : [row.line];
  wrapped.set(row, { columns, lines });
  return lines;
}

export const filledHeight = ({ rows, columns, height }: RowListProps): number =>
  Math.min(height, rows.slice(0, height).flatMap((row) => linesOf(row, columns)).length);

/** Only the lines in sight become elements, which keeps keys quick however long the list is. */
export function RowList({ rows, selected, scroll, columns, height, onViewport }: RowListProps): ReactElement {
  const index = selected ? rows.indexOf(selected) : 0;
  const near = scroll === undefined ? Math.max(0, index - height) : 0;
  const above = rows.slice(near, index).flatMap((row) => linesOf(row, columns));
  const below = rows.slice(index, scroll === undefined ? index + height + 1 : undefined);
  const lines = [...above, ...below.flatMap((row) => linesOf(row, columns))];
  const maxScroll = Math.max(0, lines.length - height);
  const first = Math.min(maxScroll, scroll ?? Math.max(0, above.length - Math.floor(height / 2)));
  const visible = lines.slice(first, first + height);
  if (first < maxScroll && height > 2) visible[height - 1] = MORE_BELOW;
  const selectedAt = selected && above.length - first;
  useLayoutEffect(() => onViewport({ pageRows: Math.ceil(height / 2), maxScroll }));
  return (
    <Box flexDirection="column" height={height} flexShrink={0}>
      {visible.map((line, at) => (
        <ListLine key={at} line={line} columns={columns} isSelected={at === selectedAt} />
      ))}
    </Box>
  );
}

type LineProps = { line: Line; columns: number; isSelected: boolean };

const ListLine = memo(function ListLine({ line, columns, isSelected }: LineProps): ReactElement {
  return <Spans line={fit([isSelected ? span('> ', 'current') : span('  '), ...line], columns)} />;
});
