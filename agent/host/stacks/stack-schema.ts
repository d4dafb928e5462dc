import { z } from 'zod';

export const MAX_FRAMES = 200;

const pid = z.int().positive();
const text = z.string().max(2000);

export const stackRequestSchema = z.array(z.object({ machine: z.string(), postmaster: pid, pid }));
/** The processes of one host whose stacks are wanted, the most wanted first. */
export type StackRequest = z.infer<typeof stackRequestSchema>;

const frame = z.object({
  /** Null where the file has no symbol for it. */
  name: text.nullable(),
  /** The program or library, without its directory. */
  file: text,
  /** From the start of the file as it is mapped, so that it is equal in all processes of one build. */
  offset: z.number().nullable(),
  /** It is in the server's own program. */
  isOwn: z.boolean(),
});
/** Where a process is in one function. It has no argument and no variable. */
export type Frame = z.infer<typeof frame>;

export const stackSchema = z.union([
  z.object({
    /** The innermost first. */
    frames: z.array(frame).min(1).max(MAX_FRAMES),
    /** How to get the names that the server's own frames lack. */
    symbolAdvice: text.optional(),
  }),
  z.object({ refusal: text }),
]);
export type Stack = z.infer<typeof stackSchema>;
