import { InputError } from '../../agent/errors.js';
import type { Profile } from '../../agent/probes/profile.js';
import { profileNamed, PROFILES } from '../../agent/probes/profiles.js';

export function profiles(name: string | undefined): void {
  if (name === undefined) {
    for (const { name: listed, about, untested } of PROFILES)
      process.stdout.write(`${listed.padEnd(15)}${about}${untested ? ` (${untested})` : ''}\n`);
    return;
  }
  const profile = profileNamed(name);
  if (!profile) throw new InputError(`there is no profile "${name}"; waitgraph profiles lists them`);
  process.stdout.write(`${JSON.stringify(profile, null, 2)}\n`);
}

export async function loadProfile(nameOrPath: string): Promise<Profile> {
  return (
    profileNamed(nameOrPath) ?? (await import('../../agent/probes/profile-file.js')).readProfile(nameOrPath)
  );
}
