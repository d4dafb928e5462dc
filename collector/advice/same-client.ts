import { distinct } from '../../agent/collections.js';
import { isIdle, type LocalProcess } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { contendedKindsOf, holdsAdvisoryLock, wantsToStopWork } from '../engines/locks.js';
import { applicationOf, clientHostOf, sessionsOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import { isProcess, ownerOf, type Node, type Process, type Waiting } from '../graph/node.js';
import { reachable } from '../graph/reduce.js';
import { inSameState } from '../graph/wait-graph.js';

/** These carry the connections of many programs, so sharing one says nothing. */
export const isRelay = ({ command }: LocalProcess): boolean =>
  /^(pgbouncer|pgpool|odyssey|pgcat|pgdog|haproxy|nginx|envoy|sshd?(-session)?|socat|stunnel\d?|docker-proxy)$/.test(
    command,
  );

/** Equal for the connections that look like one program's. */
export const programOf = (node: Node): string =>
  [clientHostOf(node), node.pooled?.pid, (node.pooled ?? node.backend)?.user, applicationOf(node)].join('\0');

function haveOneClient(root: Process, waiter: Process): boolean {
  const [own, other] = [root.backend, waiter.backend];
  const [process, otherProcess] = [own.process?.client, other.process?.client];
  if (root.instance !== waiter.instance) return false;
  if (process && otherProcess && !isRelay(process)) return process.pid === otherProcess.pid;
  if (root.pooled?.pid && waiter.pooled?.pid) return root.pooled.pid === waiter.pooled.pid;
  // An address and a login prove little, but ending the holder of an advisory lock lets a second one in.
  const protectsWork =
    own.state === 'idle' && root.contended && contendedKindsOf(root).every((kind) => kind === 'advisory');
  return protectsWork === true && clientHostOf(root) === clientHostOf(waiter) && own.user === other.user;
}

/** The waiters that stand directly before a session whose client also has the idle root at the head of its chain. */
export function waitersBetween({ roots, behind }: FindingGraph): Process[] {
  const idle = roots.filter(isProcess).filter(({ backend }) => isIdle(backend));
  return distinct(
    idle.flatMap((root) => {
      const chain = [...reachable(behind.get(root) ?? [], (node) => behind.get(node) ?? [])];
      // Those in one queue take their turns in any case.
      const standsBetween = (node: Waiting): boolean =>
        (behind.get(node) ?? []).some(
          (next) =>
            isProcess(next) &&
            ownerOf(next) !== ownerOf(node) &&
            next.wait.what !== node.wait.what &&
            haveOneClient(root, ownerOf(next)),
        );
      const isOwn = (session: Process): boolean =>
        session.backend.process?.client?.pid === root.backend.process?.client?.pid;
      const protectsWork = holdsAdvisoryLock(root);
      const between = new Set(chain.filter(isProcess).filter(standsBetween).map(ownerOf));
      return sessionsOf(chain).filter(
        (session) => between.has(session) && session !== root && (protectsWork || !isOwn(session)),
      );
    }),
  );
}

/** A program goes from one connection to its next statement on another within this. */
const TURNAROUND_MILLIS = 5000;

/**
 * Idle roots whose own program seems to wait for them, on a second connection. The many connections of one application
 * wait for each other's rows all day, so it takes a change to a table.
 */
export function selfDeadlocksIn({
  roots,
  behind,
  suspects,
}: FindingGraph): { root: Process; waiter: Process }[] {
  return roots
    .filter(isProcess)
    .filter(
      (root) => root.activity === 'idle in transaction' && inSameState(root) && !suspects.includes(root),
    )
    .flatMap((root) => {
      // Where an engine gives no names, all the programs of a host look alike.
      if (root.backend.application === null || applicationOf(root) === rulesOf(root.instance).words.shell)
        return [];
      const waiter = (behind.get(root) ?? []).filter(isProcess).find((other) => {
        if (
          !wantsToStopWork(other) ||
          other.instance !== root.instance ||
          programOf(other) !== programOf(root)
        )
          return false;
        const [own, others] = [root.backend.process?.client, other.backend.process?.client];
        if (own && others && !isRelay(own)) return own.pid === others.pid;
        const pauseMillis = (other.backend.queryStartedAt ?? 0) - (root.backend.stateChangedAt ?? Infinity);
        return pauseMillis >= 0 && pauseMillis < TURNAROUND_MILLIS;
      });
      return waiter ? { root, waiter } : [];
    })
    .slice(0, 1);
}
