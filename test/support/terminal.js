import { execFileSync, spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { cleanEnvironment, MAIN, temporaryDirectory } from './cli.js';

/** Runs waitgraph in a tmux server of its own. When it ends, the pane shows its status and the tty's modes. */
export function openTerminal(args, env = {}) {
  const socket = ['-u', '-f', '/dev/null', '-S', join(temporaryDirectory(), 'tmux')];
  const options = { encoding: 'utf8', env: cleanEnvironment({ CI: 'true', ...env }) };
  const tmux = (...command) => execFileSync('tmux', [...socket, ...command], options);
  const script = '"$@"; echo "exit status $?"; stty -a | grep -o -- "-*icanon"; exec sleep 600';
  tmux(
    'new-session',
    '-d',
    '-x',
    '80',
    '-y',
    '24',
    'sh',
    '-c',
    script,
    'sh',
    process.execPath,
    MAIN,
    ...args,
  );
  const close = () => spawnSync('tmux', [...socket, 'kill-server']);
  onTestFinished(close);
  const screen = (...flags) => tmux('capture-pane', '-p', ...flags);
  const ask = (format) => tmux('display-message', '-p', format).trim();
  const prose = () => screen().replace(/\s+/g, ' ');
  return {
    screen,
    ask,
    close,
    press: (...keys) => tmux('send-keys', ...keys),
    resize: (columns, rows) => tmux('resize-window', '-x', String(columns), '-y', String(rows)),
    pid: () => Number(execFileSync('ps', ['-o', 'pid=', '--ppid', ask('#{pane_pid}')])),
    shows: (text) => expect.poll(prose, { timeout: 40_000, interval: 100 }).toMatch(text),
    hides: (text) => expect.poll(prose).not.toMatch(text),
  };
}
