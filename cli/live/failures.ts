import type { Instance } from '../../agent/observation/types.js';
import { namedServers, type Verdict } from '../../collector/verdict/verdict.js';
import { warn } from '../io/process.js';

/** The titles of a sick server count as a sight of it, but not those of one that turned us away. */
const wasSeen = ({ source, failure }: Instance): boolean => source !== 'none' && failure !== 'rejected';

export const sawAServer = (verdict: Verdict): boolean => namedServers(verdict).some(wasSeen);

/** A sick server may recover while we watch; a wrong password will not. */
export const isHopeless = (verdict: Verdict): boolean =>
  namedServers(verdict).every(({ failure }) => failure === 'rejected');

export function warnOfFailures(verdict: Verdict): void {
  for (const { server, failure, blindSpots } of namedServers(verdict)) {
    if (failure) warn(`${server}: ${blindSpots[0]!.what.replace(/; showing.*/, '')}; ${blindSpots[0]!.fix}`);
  }
}
