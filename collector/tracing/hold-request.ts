/** Turns what the user asks to hold into a request for a host. */
import { coordinatesSessions } from '../../agent/engines/postgresql/family/drivers.js';
import { environmentWith } from '../../agent/connect/password-command.js';
import { lockToTake } from '../../agent/engines/mariadb/lock-hold.js';
import { resolveTarget } from '../../agent/engines/mariadb/target.js';
import { isMariadbUri } from '../../agent/engines/mariadb/uri.js';
import { Catalog } from '../../agent/engines/postgresql/sql/catalog.js';
import { InputError } from '../../agent/errors.js';
import { FUNCTION_NAME } from '../../agent/holds/function-name.js';
import type { LockRequest, StopPoint, StopRequest } from '../../agent/holds/hold-schema.js';
import { lockStatement } from './lock-request.js';
import type { ResolvedSelection, Selection } from './selection.js';

/** Named as the command's options are. */
export interface WantedHold extends Omit<Selection, 'profile'> {
  profile?: string;
  process?: number;
  onRelease?: boolean;
  onAcquire?: boolean;
  onMotion?: 'send' | 'recv' | 'eos';
  at?: string;
  for: number;
  count?: number;
  skip?: number;
  wait: number;
  lockTimeout: number;
  passwordCommand?: string;
}

const OBJECTS = ['relation', 'advisory'] as const;
const PROCESSES = ['pid', 'session', 'application'] as const;
const FOR_PROBES = [...PROCESSES, 'type', 'slice', 'segment', 'profile', 'process', 'count', 'skip'] as const;

/** Where it stops a process. Undefined if it takes a lock through SQL. It throws if the options do not fit that. */
export function momentOf(wanted: WantedHold): StopPoint | undefined {
  const { onMotion, onRelease, onAcquire, at } = wanted;
  if (at !== undefined && !FUNCTION_NAME.test(at))
    throw new InputError('--at takes the name of one C function, such as FinishPreparedTransaction');
  const moment = at ? 'entry' : (onMotion ?? (onRelease ? 'release' : onAcquire ? 'acquire' : undefined));
  const given = <Name extends keyof WantedHold>(names: readonly Name[]): Name | undefined =>
    names.find((name) => wanted[name]);
  if (!moment) {
    if (given(FOR_PROBES))
      throw new InputError(`--${given(FOR_PROBES)} needs --on-release, --on-acquire, --on-motion or --at`);
    return undefined;
  }
  const misplaced = (at ?? onMotion) && given([...OBJECTS, 'type', 'mode']);
  if (misplaced)
    throw new InputError(
      `--${misplaced} selects locks, so it does not go with ${at ? '--at' : '--on-motion'}`,
    );
  if (at && wanted.process) throw new InputError('--at needs a server, not --process');
  const targets = onMotion ? PROCESSES : [...OBJECTS, ...PROCESSES];
  if (!at && !wanted.process && !given(targets))
    throw new InputError(`a hold needs a target: one of ${targets.map((name) => `--${name}`).join(', ')}`);
  return moment;
}

export async function lockRequestOf(server: string, wanted: WantedHold): Promise<LockRequest> {
  const [object, ...others] = [...(wanted.relation ?? []), ...(wanted.advisory ?? [])];
  if (!object) throw new InputError('a hold needs a target: --relation or --advisory');
  if (others.length > 0 || (wanted.mode ?? []).length > 1)
    throw new InputError('a hold takes one lock in one mode; start another for the next');
  const limits = { patienceMillis: wanted.lockTimeout, leaseMillis: wanted.for };
  if (isMariadbUri(server)) {
    const target = resolveTarget(server, environmentWith(wanted));
    return {
      kind: 'lock',
      target,
      ...lockToTake(target, object, wanted.mode?.[0], wanted.lockTimeout),
      ...limits,
    };
  }
  const catalog = new Catalog(server, environmentWith(wanted));
  const lock = await lockStatement(catalog, object, wanted.mode?.[0]).finally(() => catalog.close());
  return { kind: 'lock', target: catalog.target, ...lock, ...limits };
}

export function stopRequestOf(
  resolved: ResolvedSelection,
  moment: StopPoint,
  wanted: WantedHold,
): StopRequest {
  // The coordinator's backend receives too, but is caught only when it is asked for.
  if (wanted.onMotion && !wanted.segment && !wanted.slice && 'instances' in resolved.subject)
    for (const instance of resolved.subject.instances)
      instance.onlyForSessions = coordinatesSessions(instance);
  const { at, count = 1, skip, wait: patienceMillis, for: leaseMillis } = wanted;
  return { kind: 'stop', ...resolved, moment, at, count, skip, patienceMillis, leaseMillis };
}
