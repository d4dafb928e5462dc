import { z } from 'zod';
import { list, text, time, whole } from './primitives.js';

export const mariadbSchema = z.object({
  /** The server lists who holds its metadata locks. */
  listsHolders: z.boolean(),
  /** Some LOCK TABLES or the like may not have been undone. Its session would look like any other. */
  mayHaveLockedTables: z.boolean(),
  /** Tables that are waited for and are not InnoDB's. A transaction that has used only such looks like no transaction. */
  outsideInnodb: list(text).optional(),
  /** The sessions whose transactions have locks in InnoDB. */
  rowLockers: list(whole),
  /** How many semi-synchronous replicas are connected, and how long a commit waits for one. */
  semiSync: z.object({ replicas: whole, timeoutMillis: time }),
});
