/** The server's own work that can fail and start again for ever. */
import type { Background, Instance, Subscription } from '../../../agent/observation/types.js';
import { ageOf } from '../../graph/describe.js';
import type { Process } from '../../graph/node.js';
import { WaitGraph } from '../../graph/wait-graph.js';
import { bytesText, count, duration } from '../../text/words.js';
import type { BackgroundWork } from '../engine-rules.js';
import { requoted } from './sql/identifiers.js';

/** A worker that fails does so as it starts. */
const STARTING_MILLIS = 2000;
/** An archiver that fails tries again within a minute, for as long as it has the file. */
const ARCHIVER_RETRY_MILLIS = 75_000;
/** The postmaster starts an archiver that has exited at most this often. */
const ARCHIVER_RESTART_MILLIS = 10_000;
/** Replay is at the end of the WAL that it has. */
const OUT_OF_WAL = /^Recovery(RetrieveRetryInterval|WalStream|WalAll)$/i;

export const MEND_ARCHIVER =
  "Mend the archive_command, since waiting will not help; the server's log has its error";

export function backgroundWorkOf(graph: WaitGraph, instance: Instance): BackgroundWork[] {
  const { background } = instance;
  if (!background) return [];
  return [
    ...archiverOf(graph, instance, background),
    ...background.subscriptions.flatMap((each) => workersOf(graph, instance, background, each)),
    ...receiverOf(graph, instance, background),
  ];
}

function stateOfWorker(worker: Process | undefined): BackgroundWork['state'] {
  if (!worker) return 'down';
  const age = ageOf(worker, worker.backend.startedAt);
  return (age === null ? worker.earlier : age >= STARTING_MILLIS) ? 'up' : 'starting';
}

function archiverOf(
  graph: WaitGraph,
  instance: Instance,
  { archiving, readAt }: Background,
): BackgroundWork[] {
  if (!archiving) return [];
  const { archivedAt, pendingSince, failure } = archiving;
  const process = graph.ofType(instance, 'archiver');
  const fails = failure && failure.at > (archivedAt ?? 0) && readAt - failure.at < ARCHIVER_RETRY_MILLIS;
  if (!fails && (process || pendingSince === null)) return [];
  // A file's time is rounded down to the second, and an older one may have kept the archiver until a moment ago.
  const since =
    pendingSince === null ? (failure?.at ?? readAt) : Math.max(pendingSince + 1000, archivedAt ?? 0);
  const lastedMillis = Math.max(0, readAt - since);
  const risk = 'WAL piles up until it is archived';
  return [
    {
      key: 'archiver',
      root: () => process ?? graph.thing(instance, 'unknown', 'the archiver', { label: 'the archiver' }),
      state: 'down',
      readAt,
      failures: null,
      retryMillis: ARCHIVER_RESTART_MILLIS,
      ...((fails || lastedMillis > ARCHIVER_RESTART_MILLIS) && { provenMillis: lastedMillis }),
      describe: (lasted) =>
        fails
          ? `has failed to archive ${failure.file} for ${lasted}`
          : `has exited, and has archived nothing for ${lasted}`,
      detail: `${risk}.`,
      advice: fails
        ? MEND_ARCHIVER
        : `${MEND_ARCHIVER}. A command that is not found, or is killed, ends the archiver`,
    },
  ];
}

function workersOf(
  graph: WaitGraph,
  instance: Instance,
  { readAt, retryMillis }: Background,
  subscription: Subscription,
): BackgroundWork[] {
  const { name, database, applyPid, copyPid, applyErrors, copyErrors, uncopied } = subscription;
  const work = (job: string, pid: number | null, failures: number | null, task: string): BackgroundWork => {
    const key = `subscription ${database} ${name} ${job}`;
    return {
      key,
      root: () => graph.thing(instance, 'subscription', key, { label: `subscription ${name}` }),
      state:
        pid === null
          ? 'down'
          : graph.process(instance, pid)
            ? stateOfWorker(graph.process(instance, pid))
            : 'starting',
      readAt,
      failures,
      retryMillis,
      describe: (lasted) =>
        `has failed to ${task}${database ? ` in database ${database}` : ''} for ${lasted}`,
      detail: [
        failures
          ? `Its worker starts again and again, and has counted ${count(failures, 'error')}.`
          : 'No worker of it lasts.',
        lagOf(graph, subscription),
      ].join(' '),
      advice: `Read its worker's error in the log of ${instance.server}, and mend that, since waiting will not help. If a row is in conflict, remove it here; to stop the tries meanwhile, run ALTER SUBSCRIPTION ${requoted(name)} DISABLE`,
    };
  };
  return [
    work('apply', applyPid, applyErrors, 'apply changes'),
    ...(uncopied ? [work('copy', copyPid, copyErrors, `copy table ${uncopied}`)] : []),
  ];
}

/** Only the publisher knows. Several may have a slot of that name. */
function lagOf({ now }: WaitGraph, { slot }: Subscription): string {
  const [found, rival] = now.instances.flatMap(({ server, background }) =>
    (background?.slots ?? [])
      .filter(({ name }) => name === slot)
      .map(({ behindBytes }) => ({ server, behindBytes })),
  );
  return found && !rival
    ? `It is ${bytesText(found.behindBytes)} of WAL behind, which ${found.server} keeps for it.`
    : 'Its publisher keeps WAL for it; name that server too, to see the lag.';
}

function receiverOf(
  graph: WaitGraph,
  instance: Instance,
  { upstream, readAt, retryMillis }: Background,
): BackgroundWork[] {
  const startup = graph.ofType(instance, 'startup');
  if (!upstream || !startup) return [];
  const { isStreaming, position, replayedAt } = upstream;
  const receiver = stateOfWorker(graph.ofType(instance, 'walreceiver'));
  const hasWal = !OUT_OF_WAL.test(startup.backend.waitEvent?.name ?? '');
  return [
    {
      key: 'receiver',
      root: () => graph.thing(instance, 'standby', 'own', { label: `standby ${instance.server}` }),
      state: isStreaming ? (receiver === 'up' ? 'up' : 'starting') : hasWal ? 'starting' : 'down',
      position,
      readAt,
      failures: null,
      retryMillis,
      describe: (lasted) => `has failed to get WAL for ${lasted}`,
      detail: `It tries again and again, and its data grows stale${replayedAt === null ? '' : `: the last commit that it replayed is ${duration(readAt - replayedAt)} old`}.`,
      advice: `Read why it cannot stream in the log of ${instance.server}. If the primary has removed the WAL that it needs, restore that from the archive, or make the standby again and give it a slot`,
    },
  ];
}
