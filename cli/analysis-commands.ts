import type { Command } from 'commander';

export function addAnalysisCommands(program: Command): void {
  void program;
}
