import { useMemo, type ReactElement } from 'react';
import type { Stacks } from '../../../collector/stacks/stacks.js';
import { stackRows } from '../../rows/stack-rows.js';
import { RowList, type Room } from './row-list.js';

export function StacksPanel({ stacks, ...list }: Room & { stacks: Stacks; scroll: number }): ReactElement {
  const rows = useMemo(() => stackRows(stacks, list.columns), [stacks, list.columns]);
  return <RowList rows={rows} {...list} />;
}
