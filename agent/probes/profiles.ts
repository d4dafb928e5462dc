import { driverOf, DRIVERS } from '../engines/postgresql/family/drivers.js';
import type { Engine } from '../observation/types.js';
import type { Profile } from './profile.js';

const ORACLE: Profile = {
  name: 'oracle-12.1',
  about: 'Oracle 12.1 enqueues, with the type indexes of 12.1.0.2',
  untested: 'never run against Oracle',
  types: { MS: 167 },
  stoppable: ['MS'],
  points: [
    { event: 'get', function: 'ksqgtlctx', key: [{ argument: 1 }], type: { argument: 5, type: 'uint32' } },
    { event: 'release', function: 'ksqr*', key: [{ argument: 1 }], stop: [] },
  ],
};

export const PROFILES: Profile[] = [
  // The plainest engine is recognised last, and listed first.
  ...[...DRIVERS].reverse().flatMap(({ probes }) => probes?.profiles ?? []),
  ORACLE,
];

export const profileNamed = (name: string): Profile | undefined =>
  PROFILES.find((profile) => profile.name === name);

export function profileOf(engine: Engine): Profile {
  const name = driverOf(engine).probes?.profileName(engine);
  const profile = name && profileNamed(name);
  if (!profile)
    throw new Error(
      `there is no profile for ${engine.version}; adapt one from "waitgraph profiles" and pass it as --profile`,
    );
  return profile;
}
