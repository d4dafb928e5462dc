import { listHolds } from '../agent/hold/list.js';
import { releaseHolds } from '../agent/hold/release.js';
import { count } from '../collector/words.js';
import { releasedByHandLine } from '../tui/report/hold.js';

export async function release({ pid }: { pid?: number }): Promise<void> {
  const only = listHolds().find((hold) => hold.pid === pid);
  if (pid && !only) throw new Error(`no hold on this host keeps pid ${pid}`);
  const { released, disarmed, forbidden } = await releaseHolds(only);
  for (const hold of released) process.stdout.write(releasedByHandLine(hold));
  if (disarmed > 0) process.stdout.write(`ended ${count(disarmed, 'hold')} that had caught nothing\n`);
  if (forbidden > 0) throw new Error(`root has ${count(forbidden, 'hold')}; run: sudo waitgraph release`);
  if (released.length + disarmed === 0) process.stdout.write('nothing is held\n');
}
