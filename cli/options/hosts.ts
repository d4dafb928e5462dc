import { InvalidArgumentError, type Command } from 'commander';

/** A verdict names the hosts and programs that failed, so a webhook's URL must not pass for one. */
function notWebAddress(text: string): string {
  if (/^\s*https?:\//i.test(text)) throw new InvalidArgumentError('It is a web address.');
  return text;
}

export function withHostOptions(command: Command): Command {
  return command
    .option('--ssh', "start an agent over ssh on each server's host, and on those in a cluster's catalog")
    .option(
      '--host <name>',
      'start an agent on this host; repeat it, or separate names by commas',
      (names, earlier: string[] = []) => [
        ...earlier,
        ...names.split(',').map((name) => notWebAddress(name.trim())),
      ],
    )
    .option(
      '--agent-command <command>',
      "start agents this way instead, as in 'ssh {host} sudo node {agent}'",
      notWebAddress,
    )
    .option(
      '--send-runtime',
      "send our own Node to each host that has none, and keep it in the user's cache there",
    );
}
