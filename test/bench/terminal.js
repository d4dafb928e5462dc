import { execFileSync, spawn } from 'node:child_process';

const quoted = (word) => `'${word.replaceAll("'", `'\\''`)}'`;

/** Runs a program on a pseudo-terminal of 120 by 40, whose two sides are the child's input and output. */
export function onTerminal(words, env = {}) {
  const command = `stty cols 120 rows 40; exec ${words.map(quoted).join(' ')}`;
  const child = spawn('script', ['-qfec', command, '/dev/null'], {
    env: { ...process.env, SHELL: '/bin/sh', TERM: 'xterm-256color', ...env },
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const programPid = () => Number(execFileSync('ps', ['-o', 'pid=', '--ppid', String(child.pid)]));
  return { child, programPid };
}
