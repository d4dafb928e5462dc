import { z } from 'zod';
import { engineSchema } from '../../../observation/schema.js';

export const planRequestSchema = z.object({
  engine: engineSchema,
  postmaster: z.int(),
  pid: z.int(),
  /** The statement that is meant, by its start. */
  startedAt: z.number(),
});
export type PlanRequest = z.infer<typeof planRequestSchema>;
