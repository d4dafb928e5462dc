import { InputError } from '../../agent/errors.js';
import type { ProbeHost } from '../../agent/probes/host.js';
import { Catalog } from '../../agent/engines/postgresql/sql/catalog.js';
import {
  resolveForProcess,
  resolveForServer,
  type ResolvedSelection,
  type Selection,
} from '../../collector/tracing/selection.js';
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
export async function withSelection(
  server: string | undefined,
  options: ProbeOptions,
  purpose: 'trace' | 'hold',
  work: (resolved: ResolvedSelection, catalog: Catalog | undefined, hosts: ProbeHost[]) => Promise<void>,
): Promise<void> {
  if (server !== undefined && options.process) throw new InputError('name a server or a --process, not both');
  const selection = {
    ...options,
    profile: options.profile === undefined ? undefined : await loadProfile(options.profile),
  };
  const catalog = options.process ? undefined : new Catalog(server ?? '');
  try {
    const resolved = catalog
      ? await resolveForServer(catalog, selection, purpose)
      : resolveForProcess(options.process!, selection);
    if (resolved.profile.untested)
      warn(`the profile ${resolved.profile.name} was ${resolved.profile.untested}`);
    await work(resolved, catalog, await probeHosts(server, options));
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
