import type { Command } from 'commander';

export function addProbeCommands(program: Command): void {
  void program;
}
