import type { Instance } from '../../agent/observation/types.js';
import { namedServers, type LinkedVerdict } from './verdict.js';

/** The titles of a sick server count as a sight of it, but not those of one that turned us away. */
const wasSeen = ({ source, failure }: Instance): boolean => source !== 'none' && failure !== 'rejected';

export const sawAServer = (verdict: LinkedVerdict): boolean => namedServers(verdict).some(wasSeen);

/** A sick server may recover while we watch; a wrong password will not. */
export const isHopeless = (verdict: LinkedVerdict): boolean =>
  namedServers(verdict).every(({ failure }) => failure === 'rejected');

/** Why a server did not answer, with the fix. */
export const reasonOf = ({ blindSpots: [spot] }: Instance): string =>
  `${spot!.what.replace(/; showing.*/, '')}; ${spot!.fix}`;

/** A line for each named server that did not answer. */
export const failuresOf = (verdict: LinkedVerdict): string[] =>
  namedServers(verdict).flatMap((instance) =>
    instance.failure ? `${instance.server}: ${reasonOf(instance)}` : [],
  );
