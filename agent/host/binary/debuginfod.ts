import { spawn, spawnSync } from 'node:child_process';
import { remember } from '../../collections.js';
import { codeOf } from '../../errors.js';

/** A look waits no longer than this. */
const WAIT_MILLIS = 1500;
const DOWNLOAD_SECONDS = 600;

const answers = new Map<string, string | undefined>();

/**
 * The debug file of a build, from the user's debuginfod servers or elfutils' cache of them. No server is asked unless
 * the user names it. A slow download is made in the background, for the next run to find.
 */
export function fromDebuginfod(buildId: string): string | undefined {
  if (!process.env.DEBUGINFOD_URLS?.trim()) return undefined;
  return remember(answers, buildId, () => {
    const args = ['debuginfo', buildId];
    const { status, stdout, error } = spawnSync('debuginfod-find', args, {
      encoding: 'utf8',
      timeout: WAIT_MILLIS,
      killSignal: 'SIGKILL',
    });
    if (codeOf(error) === 'ETIMEDOUT') {
      const env = { DEBUGINFOD_MAXTIME: String(DOWNLOAD_SECONDS), ...process.env };
      spawn('debuginfod-find', args, { detached: true, stdio: 'ignore', env })
        .on('error', () => undefined)
        .unref();
    }
    return status === 0 ? stdout.trim() : undefined;
  });
}
