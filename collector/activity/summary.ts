import { remember } from '../../agent/collections.js';
import { ALL_TIME, type Stretch, type TimeAccount } from './account.js';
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

export type Slotted = Pick<TimeAccount, 'slots'>;
type UseTest = (use: Use) => boolean;

/** The part of `slot` that lies in `stretch`, from 0 to 1. */
const partWithin = (slot: Stretch, { from, until }: Stretch): number =>
  Math.max(0, Math.min(slot.until, until) - Math.max(slot.from, from)) / (slot.until - slot.from);

const ranked = <Name>(amounts: Map<Name, number>): Cost<Name>[] =>
  [...amounts]
    .map(([name, sessionMillis]) => ({ name, sessionMillis }))
    .sort((a, b) => b.sessionMillis - a.sessionMillis);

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
  const costsBy = <Name>(nameOf: (use: Use) => Name | null): Cost<Name>[] => {
    const amounts = new Map<Name, number>();
    for (const [use, millis] of wanted) {
      const name = nameOf(use);
      if (name !== null) addTo(amounts, name, millis);
    }
    return ranked(amounts);
  };
  const top = Object.fromEntries(
    DIMENSIONS.map((dimension) => [dimension, costsBy((use) => use[dimension])]),
  ) as TimeSummary['top'];
  const statements = new Map<string | null, Map<string, number>>();
  for (const [{ root, rootStatement }, millis] of wanted)
    if (rootStatement)
      addTo(
        remember(statements, root, () => new Map<string, number>()),
        rootStatement,
        millis,
      );
  for (const root of top.root)
    if (statements.has(root.name)) root.statement = ranked(statements.get(root.name)!)[0]!.name;
  const sessionMillis = wanted.reduce((sum, [, millis]) => sum + millis, 0);
  return { watchedMillis, sessionMillis, kinds: costsBy(({ kind }) => kind), top };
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
