import type { NoticeCheck } from './notice.js';

/** Without it, the calm of another server would pass for the end of an incident. */
export const serverChanged: NoticeCheck = ({ recentChanges }) =>
  [...new Map(recentChanges.map((change) => [change.server, change])).values()].map(
    ({ kind, server, summary }) => ({
      kind: 'server-changed',
      nodes: [],
      server,
      summary,
      advice:
        kind === 'replaced'
          ? 'Sessions may still be stuck on the one before. To see them, connect to it by its own address.'
          : null,
    }),
  );
