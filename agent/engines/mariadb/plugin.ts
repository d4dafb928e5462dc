import type { Lock } from '../../observation/types.js';

const INSTALL = "INSTALL SONAME 'metadata_lock_info'";

/** How to make the server list the holders. To install a plugin writes to a table, which the backup lock may forbid. */
export const howToListHolders = (locks: Lock[]): string =>
  locks.some(({ type }) => type === 'backup')
    ? `look for a backup's session by its user and host. Run ${INSTALL} only afterwards, since it would now wait for the backup lock too`
    : `run ${INSTALL}. It needs no restart, and shows the locks that are held already`;
