import { groupBy } from '../../agent/collections.js';
import { processLabel, stateOf } from './describe.js';
import { isFrozen, type Node } from './node.js';
import { processorWords } from './processor.js';

/** What some wait events mean, to follow "is". The first that matches counts. */
const DOINGS: [RegExp, string][] = [
  [/^IO\/BufFileRead/i, 'reading temporary files'],
  [/^IO\/BufFile/i, 'writing temporary files'],
  [/^IO\/(DataFile(Read|Prefetch)|AioIo)/i, 'reading from disk'],
  [/^(IO\/WAL|LWLock\/WAL)/i, 'writing WAL'],
  [/^IO\/DataFile/i, 'writing to disk'],
  [/^Timeout\/PgSleep/, 'sleeping in pg_sleep'],
  [/^Timeout\/VacuumDelay/, 'pausing for vacuum_cost_delay'],
  [/^Client\/ClientWrite/, 'sending results to its client'],
  [/^Client\/ClientRead/, 'receiving data from its client'],
  [/^IPC\/Checkpoint(Start|Done)/, 'waiting for a checkpoint'],
  [/^IPC\/BackupWaitWalArchive/, 'waiting for WAL to be archived'],
  [/^IPC\/CitusWorker/, 'waiting for other nodes'],
  [/^Lock\//, 'waiting for locks that keep changing hands'],
];

/** What a running statement spends its time on, to follow "is". `parts` are its workers or executors. */
export function busyWith(session: Node, parts: Node[]): string {
  const { progress } = session.backend!;
  const share = progress?.total
    ? `, ${Math.min(100, Math.floor((100 * progress.done) / progress.total))}%`
    : '';
  const phase =
    progress && (progress.phase ?? share)
      ? ` (${[progress.command, progress.phase].filter(Boolean).join(': ')}${share})`
      : '';
  // A leader that only collects rows says less than those who make them.
  const workers = parts.filter((part) => part.backend!.state === 'active' && !part.wait);
  const [commonest] = [...groupBy(workers.length > 0 ? workers : [session], doingOf)].sort(
    (a, b) => b[1].length - a[1].length,
  );
  return commonest![0] + phase;
}

function doingOf(node: Node): string {
  const { backend, earlier, wait, activity } = node;
  if (wait && wait.kind !== 'lock') return `waiting ${wait.phrase ?? `for ${wait.what}`}`;
  if (isFrozen(node)) return stateOf(node);
  const outside = backend!.process?.outside ?? earlier?.process?.outside;
  const partner = outside?.programs.find(({ pid }) => outside.wait.on.includes(pid));
  if (partner)
    return `working with a program (${processLabel(partner)}), which is busy or has just moved bytes`;
  // Reads and writes are brief, so one look in two is evidence.
  const event = backend!.waitEvent ?? (earlier?.waitEvent?.type === 'IO' ? earlier.waitEvent : null);
  if (event) {
    const name = `${event.type}/${event.name}`;
    return DOINGS.find(([pattern]) => pattern.test(name))?.[1] ?? `waiting on ${name}`;
  }
  if (activity === 'sleeping') return 'sleeping';
  if (node.processor === 'running') return 'on the processor, and waits for nobody';
  if (activity === 'unseen' && !node.processor) return stateOf(node);
  // On the host, its socket would show.
  const mayBeElsewhere =
    backend!.foreignServers && (!backend!.process || backend!.process.connections?.length);
  return mayBeElsewhere ? 'running a statement on another server' : processorWords(node);
}
