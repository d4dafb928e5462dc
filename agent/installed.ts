import { fileURLToPath } from 'node:url';

/** It is the supervisor of a hold too. */
export const ONE_FILE_AGENT = 'dist/waitgraph-agent.cjs';

/** A file of the installed package. The build keeps this module two levels down, in the bundled command too. */
export const installedFile = (path: string): string =>
  fileURLToPath(new URL(`../../${path}`, import.meta.url));
