import { z } from 'zod';

export const endpointSchema = z.object({
  /** A name, an address or a socket directory. */
  host: z.string(),
  /** What to connect to: `hostaddr`, or else the host. */
  address: z.string(),
  port: z.int(),
});
export type Endpoint = z.infer<typeof endpointSchema>;
