import type { Value } from './profile.js';

/** Every value in a part of a profile. */
export function valuesIn(part: unknown): Value[] {
  if (typeof part !== 'object' || part === null) return [];
  const { argument, result, variable } = part as Value;
  const isValue = typeof variable === 'string' || typeof argument === 'number' || result === true;
  return [...(isValue ? [part] : []), ...Object.values(part).flatMap(valuesIn)];
}
