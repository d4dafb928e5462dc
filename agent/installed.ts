import { fileURLToPath } from 'node:url';

/** It is the guardian of a hold too. */
export const ONE_FILE_AGENT = 'dist/waitgraph-agent.cjs';

/** A file of the installed package. The build keeps this module two levels down, in the bundled command too. */
export const installedFile = (path: string): string =>
  fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** V8 does not refuse the bytecode of another architecture, and crashes on it. So the name says whose it is. */
export const COMMAND_BYTECODE = `dist/bin/command.${process.arch}-${process.version}.cache`;
