import { remember } from '../../agent/collections.js';
import type { LockEvent, ProbeEvent } from '../../agent/probes/event.js';
import { conflicts } from '../engines/postgresql/lock-modes.js';

/** A release that never comes must not cost memory for ever. */
const MAX_HELD = 100_000;

type Claim = Pick<LockEvent, 'server' | 'pid' | 'mode' | 'object'>;

const holderKey = ({ server, pid, mode, object }: Claim): string => `${server} ${pid} ${mode} ${object}`;
const lockKey = ({ server, key }: LockEvent): string => `${server} ${key.join()}`;

/** What probes have seen granted and not yet released, each as the event that granted it. */
export class Grants {
  private readonly byHolder = new Map<string, LockEvent>();
  private readonly byLock = new Map<string, Set<LockEvent>>();

  add(event: ProbeEvent): void {
    if (event.event === 'lost' || this.byHolder.size >= MAX_HELD) this.clear();
    if (!('key' in event)) return;
    const earlier = this.of(event);
    // With only waits probed there is no `get`, and there will be no `release`.
    const isGranted = event.event === 'get' || (event.event === 'grant' && earlier !== undefined);
    if (earlier) this.remove(earlier);
    if (isGranted || (event.event === 'wait' && earlier)) this.byHolder.set(holderKey(event), event);
    if (isGranted) remember(this.byLock, lockKey(event), () => new Set()).add(event);
  }

  /** When it was granted, if that was seen. */
  since(claim: Claim): number | undefined {
    const event = this.of(claim);
    return event?.event === 'wait' ? undefined : event?.time;
  }

  of(claim: Claim): LockEvent | undefined {
    return this.byHolder.get(holderKey(claim));
  }

  /** The first few that conflict with a request. */
  inWayOf(request: LockEvent, most: number): LockEvent[] {
    const grants: LockEvent[] = [];
    for (const grant of this.byLock.get(lockKey(request)) ?? []) {
      if (grant.pid === request.pid || !conflicts(grant.mode ?? '', request.mode ?? '')) continue;
      if (grants.push(grant) === most) break;
    }
    return grants;
  }

  clear(): void {
    this.byHolder.clear();
    this.byLock.clear();
  }

  private remove(event: LockEvent): void {
    this.byHolder.delete(holderKey(event));
    const holders = this.byLock.get(lockKey(event));
    if (holders?.delete(event) && holders.size === 0) this.byLock.delete(lockKey(event));
  }
}
