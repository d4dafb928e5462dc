import { z } from 'zod';

const path = z.string().optional();

export const mariadbTargetSchema = z.object({
  host: z.string(),
  port: z.int(),
  /** If it is set, the host and port are not used. */
  socket: path,
  user: z.string(),
  password: z.string().optional(),
  passwordCommand: z.array(z.string()).optional(),
  /** Where a hold looks for a table that is named without one. */
  database: z.string().optional(),
  /** Absent for none. Without `isRequired`, it is used if the server has it. */
  tls: z
    .object({ isRequired: z.boolean(), verifies: z.boolean(), ca: path, cert: path, key: path, crl: path })
    .optional(),
  connectTimeoutMillis: z.number(),
});
export type Target = z.infer<typeof mariadbTargetSchema>;
