import type { Instance } from '../../agent/observation/types.js';
import type { Verdict } from './plain.js';
import { namedServers } from './verdict.js';

/** The titles of a sick server count as a sight of it, but not those of one that turned us away. */
const wasSeen = ({ source, failure }: Instance): boolean => source !== 'none' && failure !== 'rejected';

export const sawAServer = (verdict: Pick<Verdict, 'instances'>): boolean =>
  namedServers(verdict).some(wasSeen);

/** A sick server may recover while we watch; a wrong password will not. */
export const isHopeless = (verdict: Pick<Verdict, 'instances'>): boolean =>
  namedServers(verdict).every(({ failure }) => failure === 'rejected');

/** Why a server did not answer, with the fix. */
export const reasonOf = ({ blindSpots: [spot] }: Instance): string =>
  spot ? `${spot.what.replace(/; showing.*/, '')}; ${spot.fix}` : 'it does not answer';

/** A line for each named server that did not answer. */
export const failuresOf = (verdict: Pick<Verdict, 'instances'>): string[] =>
  namedServers(verdict).flatMap((instance) =>
    instance.failure ? `${instance.server}: ${reasonOf(instance)}` : [],
  );
