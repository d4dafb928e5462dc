import { groupBy, remember } from '../../agent/collections.js';
import { ALL_TIME, type Stretch, type TimeAccount } from './account.js';
import { overlapMillis } from './stretches.js';
import { addTo, type Amounts } from './use-table.js';
import { DIMENSIONS, type Dimension, type TimeKind, type Use } from './use.js';

export interface Cost<Name = string> {
  name: Name;
  sessionMillis: number;
  /** For a root that is one session: the statement during or after which it cost the most. */
  statement?: string;
}

/** Plain data. Every list has the costliest first. */
export interface TimeSummary {
  /** Without the gaps. */
  watchedMillis: number;
  sessionMillis: number;
  kinds: Cost<TimeKind>[];
  top: Record<Dimension, Cost[]>;
}

/** The average number of active sessions of each kind. Null where nothing was watched. */
export type Load = Map<TimeKind, number> | null;

export const totalOf = (load: Load): number => [...(load?.values() ?? [])].reduce((a, b) => a + b, 0);

type Slotted = Pick<TimeAccount, 'slots'>;
type UseTest = (use: Use) => boolean;

/** The part of `slot` that lies in `stretch`, from 0 to 1. */
const partWithin = (slot: Stretch, stretch: Stretch): number =>
  overlapMillis(slot, stretch) / (slot.until - slot.from);

function costsBy<Name>(uses: [Use, number][], nameOf: (use: Use) => Name | null): Cost<Name>[] {
  const amounts = new Map<Name, number>();
  for (const [use, millis] of uses) {
    const name = nameOf(use);
    if (name !== null) addTo(amounts, name, millis);
  }
  return [...amounts]
    .map(([name, sessionMillis]) => ({ name, sessionMillis }))
    .sort((a, b) => b.sessionMillis - a.sessionMillis);
}

export function summariseUses(uses: [Use, number][], watchedMillis: number): TimeSummary {
  const top = Object.fromEntries(
    DIMENSIONS.map((dimension) => [dimension, costsBy(uses, (use) => use[dimension])]),
  ) as TimeSummary['top'];
  const byRoot = groupBy(uses, ([{ root }]) => root);
  for (const root of top.root) {
    const [costliest] = costsBy(byRoot.get(root.name) ?? [], (use) => use.rootStatement || null);
    if (costliest) root.statement = costliest.name;
  }
  const sessionMillis = uses.reduce((sum, [, millis]) => sum + millis, 0);
  return { watchedMillis, sessionMillis, kinds: costsBy(uses, ({ kind }) => kind), top };
}

/** Where the time of a stretch went, or that part of it which `isWanted`. */
export function summariseTime(
  account: Slotted,
  stretch = ALL_TIME,
  isWanted: UseTest = () => true,
): TimeSummary {
  const totals: Amounts = new Map();
  let watchedMillis = 0;
  for (const slot of account.slots) {
    const part = partWithin(slot, stretch);
    if (part === 0) continue;
    watchedMillis += part * slot.watchedMillis;
    for (const [use, millis] of slot.uses) addTo(totals, use, part * millis);
  }
  const wanted = [...totals].filter(([use]) => isWanted(use));
  return summariseUses(wanted, watchedMillis);
}

/** The load in each of `steps` equal parts of a stretch. */
export function loadOverTime(
  account: Slotted,
  stretch: Stretch,
  steps: number,
  isWanted: UseTest = () => true,
): Load[] {
  const stepMillis = (stretch.until - stretch.from) / steps;
  const parts = Array.from({ length: steps }, (_, step) => ({
    from: stretch.from + step * stepMillis,
    until: stretch.from + (step + 1) * stepMillis,
    watchedMillis: 0,
    kinds: new Map<TimeKind, number>(),
  }));
  const answers = new Map<Use, boolean>();
  for (const slot of account.slots) {
    if (partWithin(slot, stretch) === 0) continue;
    const kinds = new Map<TimeKind, number>();
    for (const [use, millis] of slot.uses)
      if (remember(answers, use, () => isWanted(use))) addTo(kinds, use.kind, millis);
    for (const step of parts) {
      const part = partWithin(slot, step);
      if (part === 0) continue;
      step.watchedMillis += part * slot.watchedMillis;
      for (const [kind, millis] of kinds) addTo(step.kinds, kind, part * millis);
    }
  }
  return parts.map(({ watchedMillis, kinds }) =>
    watchedMillis > 0 ? new Map([...kinds].map(([kind, millis]) => [kind, millis / watchedMillis])) : null,
  );
}
