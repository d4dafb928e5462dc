import { isIdle } from '../../../agent/observation/types.js';
import { ageOf } from '../../graph/describe.js';
import type { Node, Process } from '../../graph/node.js';

/** The instances of a cluster are not read at one instant, so an age on one can be greater than on another by this much. */
export const READ_LAG_MILLIS = 5000;

/** Whether it still runs a statement that is old enough to have prepared this part. */
export const mayHavePrepared = (committer: Process, part: Node): boolean =>
  !isIdle(committer.backend) &&
  (ageOf(part, part.prepared?.preparedAt) ?? Infinity) <=
    (ageOf(committer, committer.backend.queryStartedAt) ?? Infinity) + READ_LAG_MILLIS;
