/** What the catalogs say about why a lock is wanted, and about what would keep the wait from coming back. */
import { z } from 'zod';
import { list, text, time, whole } from './primitives.js';

/** Names are quoted as in SQL, and have their schema. */
const relation = z.object({ oid: whole, name: text });
export type RelationName = z.infer<typeof relation>;

export const dependencySchema = z.object({
  /** `partitioned` says only that of `from`. */
  kind: z.enum([
    'foreign key',
    'partition',
    'child',
    'view',
    'rule',
    'policy',
    'index',
    'sequence',
    'trigger',
    'function',
    'partitioned',
  ]),
  database: whole,
  /** Of a constraint, rule, policy or trigger. */
  name: text.nullable(),
  /** The one that depends on `to`. A function has none. */
  from: relation.nullable(),
  /** A trigger or function has one only if its source names a relation that its session has locked or wants. */
  to: relation.nullable(),
  /** The function, without its schema. */
  routine: text.nullable(),
  columns: list(text),
  /** The events are those of a trigger. */
  traits: list(
    z.enum(['unique', 'primary', 'unindexed', 'cascades', 'insert', 'update', 'delete', 'truncate']),
  ),
});
/** A way by which a statement on one relation comes to lock another. */
export type Dependency = z.infer<typeof dependencySchema>;

export const settingSchema = z.object({
  name: text,
  /** Milliseconds, or 1 for `on`. */
  value: time,
  /** Whom it was set for. With neither, it is the server's. */
  role: text.nullable(),
  database: text.nullable(),
});
export type Setting = z.infer<typeof settingSchema>;
