import type { Command } from 'commander';

export function hostOptions(command: Command): Command {
  return command
    .option('--ssh', "start an agent over ssh on each server's host, and on those in a cluster's catalog")
    .option(
      '--host <name>',
      'start an agent on this host; repeat it, or separate names by commas',
      (names, earlier: string[] = []) => [...earlier, ...names.split(',').map((name) => name.trim())],
    )
    .option(
      '--agent-command <command>',
      "start agents this way instead, as in 'ssh {host} sudo node {agent}'",
    )
    .option(
      '--send-runtime',
      "send our own Node to each host that has none, and keep it in the user's cache there",
    );
}
