import { LOCAL_HOST } from '../../agent/probes/host.js';
import { count } from '../../collector/text/words.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { releasedByHandLine } from '../../tui/reports/hold.js';
import { hostsFor } from './probe-hosts.js';

export async function release(
  server: string | undefined,
  options: HostOptions & { pid?: number },
): Promise<void> {
  const { pid } = options;
  const hosts = [...(await hostsFor(server, options)).agents.map(({ probes }) => probes), LOCAL_HOST];
  // A host that cannot be reached must not keep the others from releasing.
  const results = await Promise.allSettled(hosts.map((host) => host.release(pid ? { pid } : undefined)));
  const answers = results.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
  const total = (name: 'disarmed' | 'forbidden'): number =>
    answers.reduce((sum, answer) => sum + answer[name], 0);
  const released = answers.flatMap((answer) => answer.released);
  for (const hold of released) process.stdout.write(releasedByHandLine(hold));
  if (total('disarmed') > 0)
    process.stdout.write(`ended ${count(total('disarmed'), 'hold')} that had caught nothing\n`);
  for (const result of results) if (result.status === 'rejected') throw result.reason;
  if (total('forbidden') > 0)
    throw new Error(`root has ${count(total('forbidden'), 'hold')}; run: sudo waitgraph release`);
  if (pid && released.length === 0) throw new Error(`no hold keeps pid ${pid}`);
  if (released.length + total('disarmed') === 0) process.stdout.write('nothing is held\n');
}
