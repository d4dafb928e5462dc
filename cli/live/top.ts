import { constants, getPriority, setPriority } from 'node:os';
import { Worker } from 'node:worker_threads';
import { orNothing } from '../../agent/host/proc/process.js';
import { installedFile } from '../../agent/installed.js';
import { sawAServer } from '../../collector/verdict/reach.js';
import { ThreadSource } from '../../tui/dashboard/sources/thread.js';
import { loadDashboard } from '../io/dashboard.js';
import { EXIT } from '../io/process.js';
import { catchEndings } from '../io/terminal.js';
import { warnOfFailures } from './failures.js';
import type { ProbingOptions } from './probing.js';
import type { LiveOptions } from './telemetry.js';

export interface TopOptions extends ProbingOptions, LiveOptions {
  interval: number;
  ascii: boolean;
}

/**
 * Keys should not queue for a core behind the looks. On Linux a priority is one thread's, so the looks and the programs
 * that they start keep theirs. Only root may raise it, and a priority that the user chose stays.
 */
function preferThisThread(): void {
  if (getPriority() === 0) orNothing(() => setPriority(constants.priority.PRIORITY_HIGH));
}

export async function watchInDashboard(servers: string[], options: TopOptions): Promise<void> {
  const thread = new Worker(installedFile('dist/cli/live/top-thread.js'), {
    workerData: { servers, options },
  });
  thread.on('exit', (status) => (process.exitCode ??= status || undefined));
  const source = new ThreadSource(thread);
  const [first, runDashboard] = await Promise.all([source.first, loadDashboard()]);
  if (first) {
    preferThisThread();
    const last = await runDashboard({ source, ascii: options.ascii, signal: catchEndings() }).finally(() =>
      source.close(),
    );
    if ([first, last].some(sawAServer)) return;
    warnOfFailures(last);
  }
  process.exitCode ??= EXIT.failed;
}
