import { isUnexplained, neverWoke, unknownTarget } from '../../../graph/lasting.js';
import { isClientSession, isProcess, statementWait, type Node, type Process } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { EventTable } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';
import { followOutside } from './program.js';
import { archiveProgress, checkpointProgress, type Progress } from './server-work.js';

/** One of the server's own processes, by its `backend_type`. */
interface ServerProcess {
  type: string;
  what: string;
}
/** That, or something outside the server. */
type Awaited = ServerProcess | { label: string; advice: string };

const serverProcess = (type: string, what: string): Awaited => ({ type, what });
const shellCommand = (setting: string): Awaited => ({
  label: `the ${setting}`,
  advice: `Find out why the ${setting} does not end; the server's log has its output`,
});

const EVENTS = new EventTable<Awaited>({
  WaitForWalReplay: {
    label: 'the replay of WAL up to its LSN',
    advice:
      'Compare the LSN in its WAIT FOR with pg_last_wal_replay_lsn(), and find out why this standby is behind',
  },
  'WaitForWalFlush WaitForWalWrite': {
    label: 'the writing of WAL up to its LSN',
    advice:
      'Check that the primary has reached the LSN in its WAIT FOR, and that any standby still receives WAL',
  },
  Promote: serverProcess('startup', 'recovery to end'),
  WalReceiverExit: serverProcess('walreceiver', 'the WAL receiver to exit'),
  WalReceiverUpstreamCatchup: {
    label: 'the upstream server',
    advice: 'Let the upstream server catch up with this standby, or point primary_conninfo at one that has',
  },
  RecoveryPause: {
    label: 'the pause of recovery',
    advice:
      'If the pause is not wanted, run SELECT pg_wal_replay_resume(); at a recovery target that promotes the standby',
  },
  RestoreCommand: shellCommand('restore_command'),
  RecoveryEndCommand: shellCommand('recovery_end_command'),
  ArchiveCleanupCommand: shellCommand('archive_cleanup_command'),
  ArchiveCommand: shellCommand('archive_command'),
  BackupWaitWalArchive: serverProcess('archiver', "the backup's WAL to be archived"),
  WalSummaryReady: serverProcess('walsummarizer', 'a WAL summary'),
  CheckpointStart: serverProcess('checkpointer', 'a checkpoint to start'),
  CheckpointDone: serverProcess('checkpointer', 'the checkpoint to end'),
  ChecksumEnableStartcondition: {
    label: 'a transaction from before checksums were enabled',
    advice: 'Let the transactions that were open when checksums were enabled end',
  },
  ChecksumEnableTemptableWait: {
    label: 'a session with a temporary table from before checksums were enabled',
    advice: 'Have the sessions of that database drop their older temporary tables, or disconnect',
  },
  RepackWorkerExport: {
    label: "the decoding of the table's changes",
    advice:
      'Look at what the REPACK decoding worker waits for; at its start, that is every transaction that has written',
  },
  RegisterSyncRequest: serverProcess('checkpointer', "room in the checkpointer's queue"),
});

export const waitsOutsideServer = ({ backend }: Process): boolean =>
  'label' in (EVENTS.of(backend.waitEvent) ?? {});

/** Background processes wait for each other and for commands all day. It matters only when a session waits too. */
function addServerProcessWaits(graph: WaitGraph): void {
  const inStatement = graph.withEvents.filter(
    (node) => node.backend.state === 'active' && (isClientSession(node) || node.backend.type === 'walsender'),
  );
  const mayWait = graph.processes.filter(
    ({ backend }) => backend.process?.outside ?? EVENTS.of(backend.waitEvent),
  );
  for (const node of new Set([...inStatement, ...graph.awaitedAmong(mayWait)])) follow(graph, node);
}

/** `path` has those who wait for `node`, since the checkpointer and the startup process can wait for each other. */
function follow(graph: WaitGraph, node: Node, path: Node[] = []): void {
  if (!isProcess(node) || path.includes(node)) return;
  // Before PostgreSQL 15 a command has no wait event. One that is seen to be busy is no wait.
  if (node.backend.process?.outside) return void followOutside(graph, node);
  const rule = isUnexplained(node) ? EVENTS.of(node.backend.waitEvent) : undefined;
  if (!rule) return;
  if ('type' in rule) return awaitProcess(graph, node, rule, [...path, node]);
  if (neverWoke(node) || !node.backend.process || node.backend.type === 'startup') {
    const on = [unknownTarget(graph, node, rule.label, 'has not ended', rule.advice)];
    node.wait = statementWait(node, { kind: 'server-process', on, what: rule.label });
  }
}

/** Waiting for a process that gets on with its work is part of the statement's own work. */
function awaitProcess(graph: WaitGraph, waiter: Process, { type, what }: ServerProcess, path: Node[]): void {
  const process = graph.ofType(waiter.instance, type);
  const progress = progressOf(graph, waiter, type, process, path);
  if (progress === 'moving') waiter.activity = 'working';
  if (typeof progress === 'string') return;
  const { millis, mark, inferred, explanation } = progress;
  const advice = `Check the server's log for what the ${type} does`;
  const target = process ?? unknownTarget(graph, waiter, `the ${type}`, 'cannot be seen', advice);
  if (explanation && !target.wait) target.explanation = explanation;
  waiter.wait = statementWait(waiter, {
    kind: 'server-process',
    on: [target],
    what,
    signature: `${waiter.backend.queryStartedAt} ${what} ${mark}`,
    ...(millis !== undefined && { waitedMillis: millis }),
    ...(inferred && { evidence: 'inferred' }),
  });
}

function progressOf(
  graph: WaitGraph,
  waiter: Process,
  type: string,
  process: Process | undefined,
  path: Node[],
): Progress {
  if (process?.activity === 'stopped') return {};
  // A long fsync is routine, and much younger than the statement.
  if (process?.activity === 'in I/O') return { millis: null, mark: `${process.backend.process?.sleeps}` };
  const { archiving } = waiter.instance;
  const archive = type === 'archiver' && archiving ? archiveProgress(waiter, archiving) : undefined;
  if (archive === 'moving' || archive?.isFailing) return archive;
  if (!process) return archive ?? {};
  follow(graph, process, path);
  if (process.wait || path.includes(process)) return archive ?? { mark: process.wait?.signature };
  if (type === 'checkpointer') return checkpointProgress(graph, process);
  const hasBusyCommand = process.backend.process?.outside && process.activity === 'working';
  return hasBusyCommand || graph.usedProcessor(process) ? 'moving' : (archive ?? {});
}

export const SERVER_PROCESS: WaitRule = {
  events: EVENTS,
  find: { onward: addServerProcessWaits },
  endsOn: 'progress',
  seenBy: [],
};
