import { rulesOf } from '../engines/engines.js';
import type { NoticeCheck } from './notice.js';

export const commonWait: NoticeCheck = ({ crowds, sessions }) =>
  crowds.next(sessions).map(({ event, nodes, active }) => {
    const { meaning, advice } = rulesOf(nodes[0].instance).words.crowdIn(event) ?? {};
    return {
      kind: 'common-wait',
      nodes,
      summary: `${nodes.length} of ${active} active sessions wait on ${event}${meaning ? `: ${meaning}` : ''}.`,
      advice: advice ?? `Look ${event} up in the manual of the server or of the extension that reports it.`,
    };
  });
