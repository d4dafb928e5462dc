import { namedServers, type LinkedVerdict } from '../../collector/verdict/verdict.js';
import { failuresOf } from '../../collector/verdict/reach.js';
import { warn } from '../io/process.js';

export function warnOfFailures(verdict: LinkedVerdict): void {
  for (const failure of failuresOf(verdict)) warn(failure);
}

/** Says once, when it begins, that a server or one of these parts has failed. */
export function troubleTeller(
  parts: ({ trouble: string | undefined } | undefined)[],
): (verdict: LinkedVerdict) => void {
  let failing = '';
  let troubles: (string | undefined)[] = [];
  return (verdict) => {
    const failed = namedServers(verdict)
      .flatMap(({ server, failure }) => (failure ? server : []))
      .join();
    if (failed !== failing) warnOfFailures(verdict);
    failing = failed;
    for (const [index, part] of parts.entries()) if (part?.trouble && !troubles[index]) warn(part.trouble);
    troubles = parts.map((part) => part?.trouble);
  };
}
