import { InputError } from '../../agent/errors.js';
import { loadParsers } from '../../collector/engines/engines.js';
import type { Update } from '../../collector/tracker/tracker.js';
import { linked } from '../../collector/verdict/plain.js';
import { WatchLoop } from '../../collector/watch/loop.js';
import { LOOK_GAP_MILLIS, type Monitor } from '../../collector/watch/monitor.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { needsHistory, readCapture, track } from '../../samples/capture.js';
import { SAMPLES, stagingOf, type AnySample, type Staging } from '../../samples/index.js';
import { settledVerdict, type Sample } from '../../samples/stage.js';
import { report, type ReportOptions } from '../../tui/reports/formats.js';
import { loadDashboard } from '../io/dashboard.js';
import { hasTerminal, warn } from '../io/process.js';
import { catchEndings } from '../io/terminal.js';
import type { TopOptions } from './top.js';

type DemoOptions = TopOptions & Partial<ReportOptions> & { list?: boolean };

const HISTORY_MILLIS = 3000;

const HOW_TO_INSTALL: Record<Sample['engine'], string> = {
  PostgreSQL: 'sudo apt-get install postgresql',
  Greenplum: 'set GPHOME to an installation',
  Citus: 'install Citus with PostgreSQL',
  MariaDB: 'sudo apt-get install mariadb-server',
};

const opensDashboard = ({ format }: DemoOptions): boolean => hasTerminal() && !format;

export async function demo(name: string, options: DemoOptions): Promise<void> {
  if (options.list) {
    for (const { name: listed, engine, about } of SAMPLES)
      process.stdout.write(`${listed.padEnd(22)}${engine.padEnd(12)}${about}\n`);
    return;
  }
  const sample = SAMPLES.find((candidate) => candidate.name === name);
  if (!sample) throw new InputError(`there is no sample "${name}"; waitgraph demo --list shows them`);

  const signal = catchEndings();
  const obstacle = sample.obstacle?.();
  const staging = obstacle ? undefined : stagingOf(sample);
  if (staging) return stageLive(sample, staging, options, signal);
  const fix = HOW_TO_INSTALL[sample.engine];
  warn(
    obstacle
      ? `this is a capture, since ${obstacle}`
      : `no ${sample.engine} server program was found, so this is a capture; to stage it live: ${fix}`,
  );
  await loadParsers();
  const updates = track(readCapture(name), { ...options, past: true });
  const version = updates.at(-1)?.look.instances[0]?.engine?.version ?? sample.engine;
  const banner = `This is a capture from a real ${version}, not a live server.`;
  await show(updates, { banner }, options, signal);
}

async function show(
  updates: Update[],
  source: { monitor: Monitor } | { banner: string },
  options: DemoOptions,
  signal: AbortSignal,
): Promise<void> {
  const { format = 'text', interval, ascii } = options;
  if (opensDashboard(options)) {
    const runDashboard = await loadDashboard();
    await runDashboard({ updates, ...source, intervalMillis: interval, ascii, signal });
  } else {
    if ('banner' in source && format === 'text') process.stdout.write(`${source.banner}\n\n`);
    process.stdout.write(report(linked(updates.at(-1)!.verdict), { ...options, format }));
  }
}

async function stageLive(
  sample: AnySample,
  staging: Staging,
  options: DemoOptions,
  signal: AbortSignal,
): Promise<void> {
  warn(`staging "${sample.name}" on a scratch ${sample.engine} server`);

  // Whatever is waiting for the server then fails, which ends the staging.
  const tidy = async (): Promise<void> => {
    await sample.tidy?.();
    await staging.server.remove();
  };
  const interrupt = (): void => void tidy();
  signal.addEventListener('abort', interrupt);
  try {
    const { stage, actors } = await staging.play();
    await withMonitor(stage.uris, options, async (monitor) => {
      await settledVerdict(monitor, sample, signal);
      const updates = [monitor.update!];
      if (needsHistory(sample) && opensDashboard(options))
        for await (const update of new WatchLoop(monitor, LOOK_GAP_MILLIS).updates(signal, HISTORY_MILLIS))
          updates.push(update);
      signal.throwIfAborted();
      for (const actor of Object.values(actors)) {
        const failure = !actor.isBusy && (await actor.outcome);
        if (failure) throw new Error(`the sample did not hang on this server: ${failure.message}`);
      }
      signal.removeEventListener('abort', interrupt);
      await show(updates, { monitor }, options, signal);
    });
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await tidy();
  }
}
