/** The server's own types of wait events, and four of ours. Charts stack them in this order, from the bottom. */
export const TIME_KINDS = [
  'CPU',
  'IO',
  'LWLock',
  'IPC',
  'Client',
  'Timeout',
  'Other',
  'Unseen',
  'Lock',
  'Pool',
] as const;
export type TimeKind = (typeof TIME_KINDS)[number];

/** What some of a session's time went to. Its texts hold no literal. */
export interface Use {
  kind: TimeKind;
  /** The event, as in `Lock/tuple`, or `CPU`. */
  wait: string;
  statement: string;
  application: string;
  /** Null unless it waits for a lock or the like. */
  object: string | null;
  /** Who is in the way at the end of the chain: one session, or those who take turns. Null if nobody is known to be. */
  root: string | null;
  /** What a root that is one session was running, or had last run. */
  rootStatement: string | null;
}

export const DIMENSIONS = ['root', 'wait', 'statement', 'object', 'application'] as const;
export type Dimension = (typeof DIMENSIONS)[number];

/** Stands for the names that cost too little to be kept apart. */
export const OTHERS = '(others)';
