import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { createTables } from '../../dist/samples/mariadb-hangs.js';
import { MariadbStage } from '../../dist/samples/mariadb-stage.js';
import { findMariadb, ScratchMariadb } from '../../dist/samples/scratch-mariadb.js';
import { cpuMillis, cpuMillisDuring, line, MAIN, median, repeat, withDirectory } from './measure.js';

const WAITERS = 500;
const SECONDS = 30;
const UPDATE = 'UPDATE orders SET total = total + 1 WHERE id = 1';

const quiet = (stage) =>
  withDirectory(async (directory) => {
    await repeat(20, () => stage.session());
    const recorder = spawn(process.execPath, [MAIN, 'record', stage.uri, '-o', join(directory, 'quiet.wgr')]);
    await sleep(10_000);
    const used = () => cpuMillis(recorder.pid) + cpuMillis(stage.server.process.pid);
    const before = used();
    await sleep(SECONDS * 1000);
    const millis = (used() - before) / SECONDS;
    recorder.kill('SIGINT');
    await once(recorder, 'close');
    return line(
      'Quiet MariaDB: processor time of record and the whole server, to one core',
      millis,
      1000,
      'ms/s',
      0.01,
    );
  });

async function queue(stage) {
  await stage.session('BEGIN', UPDATE);
  await repeat(WAITERS, async () => (await stage.session()).start(UPDATE));
  const cost = async (work) => (await sleep(500), cpuMillisDuring(stage.server.process.pid, work));
  const looks = await withMonitor([stage.uri], {}, async (monitor) => {
    const times = await repeat(9, () => cost(() => monitor.next()));
    if (monitor.latest.findings[0]?.blocked.length !== WAITERS) throw new Error('the queue was not found');
    return times;
  });
  const view = await cost(() =>
    stage.admin.query({ sql: 'SELECT * FROM sys.innodb_lock_waits', rowsAsArray: true }),
  );
  return line(
    `${WAITERS} waiters for a row of MariaDB: server time for a look, to sys.innodb_lock_waits`,
    median(looks),
    view,
    'ms',
    1,
  );
}

export async function run() {
  if (!findMariadb()) return [{ what: 'MariaDB', skipped: 'install mariadb-server' }];
  const server = new ScratchMariadb(findMariadb(), {
    'max-connections': WAITERS + 100,
    'innodb-lock-wait-timeout': 3600,
  });
  try {
    await server.start();
    const stage = await MariadbStage.open(server, 'bench');
    await createTables(stage);
    return [await quiet(stage), await queue(stage)];
  } finally {
    await server.remove();
  }
}
