import { InputError } from '../../agent/errors.js';
import type { Criteria, LinkedVerdict } from '../../collector/verdict/verdict.js';

export interface FromOptions extends Criteria {
  from?: string;
  at?: string;
}

/** The verdict that `--from` and `--at` choose. Undefined if the servers are to be asked. */
export async function verdictFrom(
  servers: string[],
  { from, at, ...criteria }: FromOptions,
): Promise<LinkedVerdict | undefined> {
  if (from === undefined && at !== undefined) throw new InputError('--at needs --from, with a recording');
  if (from === undefined) return undefined;
  if (servers.length > 0) throw new InputError('give either servers or --from, not both');
  return (await import('../recordings/replay.js')).recordedVerdict(from, at, criteria);
}
