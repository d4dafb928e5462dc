import { expect } from 'vitest';

/** Matches the one statement that signals this session, behind its guard. */
export const guarded = (action, { pid }) =>
  expect.stringMatching(
    new RegExp(
      `^SELECT pg_${action}_backend\\(${pid}\\) FROM pg_stat_activity WHERE pid = ${pid} AND [^;]+;$`,
    ),
  );

export const blocked = (roots, behind) => [{ kind: 'blocked', roots, blocked: behind }];

/** The right answer for each PostgreSQL sample, by its sessions' letters. */
export const ANSWERS = {
  'idle-transaction': [],
  'lock-queue': blocked(['a'], ['b', 'c']),
  'row-lock': blocked(['a'], ['b', 'c']),
  deadlock: [{ kind: 'deadlock', roots: ['a', 'b'], blocked: ['c'] }],
  prepared: blocked(['prepared'], ['a']),
  advisory: blocked(['a'], ['b']),
  'concurrent-index': blocked(['a'], ['b']),
  dblink: [{ kind: 'deadlock', roots: ['a', 'far end'], blocked: [] }],
  'foreign-tables': [{ kind: 'deadlock', roots: ['a', 'b', 'far end', 'far end'], blocked: [] }],
  'buffer-pin': [{ kind: 'deadlock', roots: ['a', 'b'], blocked: [] }],
  'stalled-client': blocked(['client'], ['a', 'b', 'parallel worker', 'parallel worker']),
  'hash-barrier': blocked(['a'], ['b', 'parallel worker', 'parallel worker']),
  'absent-standby': blocked(['standby'], ['a', 'b']),
};

export const slices = (numbers, segments = [0, 1, 2]) =>
  numbers.flatMap((slice) => segments.map((segment) => `slice ${slice} on seg${segment}`));

/** The same for Greenplum, where `a` is the coordinator backend. */
export const GREENPLUM_ANSWERS = {
  'motion-deadlock': [{ kind: 'deadlock', roots: slices([1, 2, 3]), blocked: ['a'] }],
  'shared-scan-deadlock': [{ kind: 'deadlock', roots: ['a', 'slice 2 on the coordinator'], blocked: [] }],
  'slow-producer': blocked(
    ['slice 2 on seg0'],
    ['a', ...slices([1]), ...slices([2], [1, 2]), ...slices([3])],
  ),
};
