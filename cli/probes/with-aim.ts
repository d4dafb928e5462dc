import { resolveTarget } from '../../agent/connect/target.js';
import { InputError } from '../../agent/errors.js';
import type { ProbeHost } from '../../agent/probes/host.js';
import { Catalog } from '../../agent/sql/catalog.js';
import { aimAtProcess, aimAtServer, type Aim, type Selection } from '../../collector/tracing/aim.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { catchSignals, EXIT, warn } from '../io/process.js';
import { probeHosts } from './probe-hosts.js';
import { loadProfile } from './profiles.js';

export interface ProbeOptions extends Omit<Selection, 'profile'>, HostOptions {
  profile?: string;
  process?: number;
  printScript?: boolean;
}

/** Resolves what the options name. A bare process has no catalog. */
export async function withAim(
  server: string | undefined,
  options: ProbeOptions,
  purpose: 'trace' | 'hold',
  work: (aim: Aim, catalog: Catalog | undefined, hosts: ProbeHost[]) => Promise<void>,
): Promise<void> {
  if (server !== undefined && options.process) throw new InputError('name a server or a --process, not both');
  const selection = {
    ...options,
    profile: options.profile === undefined ? undefined : await loadProfile(options.profile),
  };
  const catalog = options.process ? undefined : new Catalog(resolveTarget(server ?? ''));
  try {
    const aim = catalog
      ? await aimAtServer(catalog, selection, purpose)
      : aimAtProcess(options.process!, selection);
    if (aim.profile.untested) warn(`the profile ${aim.profile.name} was ${aim.profile.untested}`);
    await work(aim, catalog, await probeHosts(server, options));
  } finally {
    catalog?.close();
  }
}

/** Ctrl-C is the ordinary way to end a trace or a hold, so it is no failure. */
export function untilInterrupted(): AbortSignal {
  const signal = catchSignals();
  process.once('SIGINT', () => (process.exitCode = EXIT.worked));
  return signal;
}
