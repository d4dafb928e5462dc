import { fileURLToPath } from 'node:url';

/** A file of the installed package. The build keeps this module two levels down, in the bundled command too. */
export const installedFile = (path: string): string =>
  fileURLToPath(new URL(`../../${path}`, import.meta.url));
