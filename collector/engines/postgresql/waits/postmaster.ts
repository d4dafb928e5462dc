import { largest } from '../../../../agent/collections.js';
import { fullLabel, predicateOf } from '../../../graph/describe.js';
import { neverWoke, unknownTarget } from '../../../graph/lasting.js';
import {
  isClientSession,
  isFrozen,
  statementWait,
  type Node,
  type Process,
  type Wait,
} from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { count } from '../../../text/words.js';
import type { WaitRule } from '../../wait-rule.js';
import { clientOf } from './client.js';
import { followOutside } from './program.js';
import { ARCHIVE_FILE_MILLIS } from './server-work.js';

const SMART = 'its sessions to end, for a smart shutdown';

/** A shutdown waits for these only once the rest have gone, or not at all. */
const OUTLAST_SESSIONS = /^(postmaster|checkpointer|walsender|archiver|logger|stats collector|io worker)$/;

/** A command that began within this much of a shutdown may be the first since then. */
const FIRST_FILE_MILLIS = 1500;

const typeOf = ({ backend }: Process): string => backend.type ?? '';

/** A server that takes no connections is known from its host alone. */
function addPostmasterWaits(graph: WaitGraph): void {
  for (const instance of graph.now.instances) {
    const { phase } = instance;
    const postmaster = phase && graph.ofType(instance, 'postmaster');
    if (!phase || !postmaster?.earlier || isFrozen(postmaster)) continue;
    if (graph.earlier(instance)?.phase?.name !== phase.name) continue;
    // A connection that is being refused has a process for an instant.
    const children = graph
      .processesOf(instance)
      .filter((node) => node !== postmaster && node.earlier && node.backend.process);
    const wait = (phase.name === 'stopping' ? shutdownWait : startWait)(graph, children);
    if (!wait || wait.on.length === 0) continue;
    // A long recovery may have stalled only now, while a shutdown has waited from its start.
    const waitedMillis = phase.name === 'stopping' ? phase.millis : (wait.on[0]?.wait?.waitedMillis ?? null);
    postmaster.wait = statementWait(postmaster, {
      kind: 'postmaster',
      ...wait,
      waitedMillis,
      signature: `${wait.what} ${wait.on[0]?.wait?.signature}`,
    });
  }
}

function shutdownWait(graph: WaitGraph, children: Process[]): Pick<Wait, 'on' | 'what'> {
  const sessions = children.filter(isClientSession);
  // A fast shutdown ends the background writer at once.
  if (sessions.length > 0 && children.some((node) => typeOf(node) === 'background writer' && !isFrozen(node)))
    return { on: sessions, what: SMART };
  const first = children.filter((node) => !OUTLAST_SESSIONS.test(typeOf(node)));
  for (const node of first) followOutside(graph, node);
  if (first.length > 0) return { on: first, what: 'its processes to exit, to shut down' };

  const checkpointer = children.find((node) => typeOf(node) === 'checkpointer');
  if (checkpointer && (isFrozen(checkpointer) || followOutside(graph, checkpointer)))
    return { on: [checkpointer], what: 'the checkpointer to finish, to shut down' };
  // Before its checkpoint it waits for the walsenders, and its title does not say so.
  const isCheckpointing =
    checkpointer && (graph.usedProcessor(checkpointer) || checkpointer.backend.process?.doing);
  const senders = isCheckpointing ? [] : children.filter((node) => typeOf(node) === 'walsender');
  for (const node of senders.filter((sender) => !isFrozen(sender))) {
    const what = 'its client to confirm the last WAL';
    node.wait = statementWait(node, { kind: 'postmaster', on: [consumerOf(graph, node)], what });
  }
  // From PostgreSQL 18 the checkpointer outlasts the archiver, and the I/O workers go between the two.
  const archiver = !isCheckpointing && children.find((node) => typeOf(node) === 'archiver');
  const on = archiver && holdsUpShutdown(graph, archiver) ? [...senders, archiver] : senders;
  if (on.length === 0) {
    const workers = children.filter((node) => typeOf(node) === 'io worker' && isFrozen(node));
    return { on: workers, what: 'its I/O workers to exit, to shut down' };
  }
  return { on, what: 'the last WAL to be sent and archived, to shut down' };
}

/** A command that is much younger than the shutdown has followed others, so a backlog is draining. */
function holdsUpShutdown(graph: WaitGraph, archiver: Process): boolean {
  const { outside, doing = '' } = archiver.backend.process!;
  if (isFrozen(archiver)) return true;
  // An archive_library runs in the archiver itself.
  if (!outside) return neverWoke(archiver) && doing.startsWith('archiving');
  const commandMillis = largest(outside.programs.map(({ ageMillis }) => ageMillis));
  const isDraining = (archiver.instance.phase?.millis ?? 0) - commandMillis > FIRST_FILE_MILLIS;
  return !(isDraining && commandMillis < ARCHIVE_FILE_MILLIS.next) && followOutside(graph, archiver);
}

function consumerOf(graph: WaitGraph, sender: Process): Node {
  const client = clientOf(graph, sender);
  if (!client.backend) client.explanation ??= { state: 'has not confirmed the last WAL', advice: '' };
  return client;
}

function startWait(graph: WaitGraph, children: Process[]): Pick<Wait, 'on' | 'what'> | undefined {
  const startup = children.find((node) => typeOf(node) === 'startup');
  // After a crash, recovery begins only once every old process has gone.
  if (!startup) return { on: children.filter(isFrozen), what: 'its old processes to exit, to start again' };
  const isHeldUp = isFrozen(startup) || followOutside(graph, startup) || awaitWal(graph, startup, children);
  return isHeldUp ? { on: [startup], what: 'recovery, to start' } : undefined;
}

/** Replay never sleeps from one look to the next, unless it has run out of WAL. */
function awaitWal(graph: WaitGraph, startup: Process, children: Process[]): boolean {
  const [now, before] = [startup.backend.process!, startup.earlier?.process];
  const isAsleep = now.state === 'S' && before?.state === 'S' && !graph.usedProcessor(startup);
  if (!isAsleep || now.outside || now.doing !== before.doing || now.sleeps - before.sleeps > 2) return false;
  const segment = /^(?:recovering|waiting for) (\w{24})/.exec(now.doing ?? '')?.[1];
  if (!segment) return false;
  const receiver = children.find((node) => typeOf(node) === 'walreceiver' && isFrozen(node));
  const advice =
    "Make that WAL available, through primary_conninfo or restore_command; the server's log says what was tried";
  startup.wait = statementWait(startup, {
    kind: 'postmaster',
    on: [
      receiver ??
        unknownTarget(graph, startup, `the WAL from segment ${segment} on`, 'has not arrived', advice),
    ],
    what: 'more WAL',
    evidence: 'inferred',
    signature: segment,
  });
  return true;
}

export const POSTMASTER: WaitRule = {
  find: { onward: addPostmasterWaits },
  endsOn: 'progress',
  seenBy: [],
  // The postmaster has signalled its children already, or a fast shutdown will.
  cure: (root) => (root.kind === 'client' ? 'terminate waiters' : 'none'),
  lastResort({ backend, instance, wait }) {
    if (backend?.type !== 'postmaster' || instance.phase?.name !== 'stopping') return null;
    return wait.what === SMART
      ? { title: 'Change to a fast shutdown', signal: 'INT', loses: 'every open transaction' }
      : {
          title: 'Change to an immediate shutdown',
          signal: 'QUIT',
          loses: 'the clean shutdown: the next start may run crash recovery, which empties unlogged tables',
        };
  },
  describeWhole({ roots, blocked }) {
    const postmaster = blocked.find(({ backend }) => backend?.type === 'postmaster');
    if (!postmaster) return null;
    const { instance, wait } = postmaster;
    const phase =
      instance.phase?.name === 'starting' ? 'start' : wait.what === SMART ? 'smart shutdown' : 'shutdown';
    const [root] = roots as [Node];
    const via = blocked.find((node) => node.backend && node !== postmaster);
    const through = via && !wait.on.includes(root) ? `${fullLabel(via)}, and that for ` : '';
    const more = roots.length > 1 ? `, and for ${count(roots.length - 1, 'other')}` : '';
    return `the ${phase} of ${instance.server} waits for ${through}${fullLabel(root)}, which ${predicateOf(root)}${more}`;
  },
};
