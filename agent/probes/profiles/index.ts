import type { Engine } from '../../observation/types.js';
import type { Profile } from '../profile.js';
import { GREENPLUM_PROFILES } from './greenplum.js';
import { POSTGRESQL_PROFILES } from './postgresql.js';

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

export const PROFILES: Profile[] = [...POSTGRESQL_PROFILES, ...GREENPLUM_PROFILES, ORACLE];

export const profileNamed = (name: string): Profile | undefined =>
  PROFILES.find((profile) => profile.name === name);

export function profileOf({ family, versionNumber, version }: Engine): Profile {
  const major = Math.floor(versionNumber / 10000);
  const profile = profileNamed(family === 'postgresql' ? `postgresql-${major}` : family.replace(/\d/, '-$&'));
  if (!profile)
    throw new Error(
      `there is no profile for ${version}; adapt one from "waitgraph profiles" and pass it as --profile`,
    );
  return profile;
}
