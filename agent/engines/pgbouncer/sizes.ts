import { distinct } from '../../collections.js';
import type { Pool } from '../../observation/types.js';
import type { DatabaseRow, UserRow } from './console.js';

/** A user's own size takes the place of the database's. One that is in doubt may or may not. */
function possible(
  own: string | null | undefined,
  isInDoubt: boolean | undefined,
  ofDatabase: number,
): number[] {
  if (!own?.trim()) return [ofDatabase];
  return isInDoubt ? distinct([Number(own), ofDatabase]) : [Number(own)];
}

/** A pool with a queue grows until it is full. So of the sizes that it may have, this takes the least that it has not outgrown. */
export function sizesOf(
  database: DatabaseRow,
  user: UserRow | undefined,
  servers: number,
): Pick<Pool, 'size' | 'reserve' | 'isSizeInferred'> {
  const sizes = possible(user?.pool_size, user?.repeats?.pool_size, database.pool_size);
  const reserves = possible(
    user?.reserve_pool_size,
    user?.repeats?.reserve_pool_size,
    database.reserve_pool_size ?? database.reserve_pool ?? 0,
  );
  const choices = sizes
    .flatMap((size) =>
      reserves.map((reserve) => ({ size, reserve, room: size ? size + reserve : Number.MAX_VALUE })),
    )
    .sort((a, b) => a.room - b.room);
  const { size, reserve } = choices.find(({ room }) => room >= servers) ?? choices.at(-1)!;
  return { size, reserve, ...(sizes.length > 1 && { isSizeInferred: true }) };
}
