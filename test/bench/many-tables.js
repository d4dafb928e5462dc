import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { backendOf, cpuMillisDuring, line, MAIN, repeat, withDirectory, withServer } from './measure.js';

const SECONDS = 60;
const TABLES = 10_000;

/** The server's processor time for each second of being watched. */
async function costOfWatching(stage, file) {
  await repeat(20, () => stage.actor('idle'));
  const child = spawn(process.execPath, [MAIN, 'record', stage.uri, '-o', file], { stdio: 'ignore' });
  try {
    await sleep(5000);
    return (
      (await cpuMillisDuring(await backendOf(stage, 'waitgraph'), () => sleep(SECONDS * 1000))) / SECONDS
    );
  } finally {
    child.kill('SIGKILL');
  }
}

export const run = () =>
  withDirectory((directory) =>
    withServer({}, (empty) =>
      withServer({}, async (full) => {
        await repeat(TABLES, (number) => full.admin.query(`create table t${number} (id int primary key)`));
        const [many, none] = await Promise.all(
          [full, empty].map((stage, index) => costOfWatching(stage, join(directory, `${index}.wgr`))),
        );
        return [
          line('Quiet server with 10,000 tables: server time, to one with none', many, none, 'ms/s', 1.1),
        ];
      }),
    ),
  );
