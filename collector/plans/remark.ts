import type { PlanNode } from './tree.js';

/** What one rule has to say about one place in a plan. */
export interface Remark {
  rule:
    | 'interleaved-motions'
    | 'merging-motion'
    | 'prefetched-join'
    | 'outer-parameter'
    | 'shared-scan'
    | 'squelched-producer';
  /** An `undecided` one is a hazard that EXPLAIN VERBOSE would confirm or take away. */
  level: 'hazard' | 'undecided' | 'note';
  summary: string;
  nodes: PlanNode[];
  /** The waits that could form, in order; the last leads back to the first, or to nobody. */
  cycle: string[];
  avoid: string | null;
  versions: string;
}
