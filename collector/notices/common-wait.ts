import { groupBy } from '../../agent/collections.js';
import type { Backend } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import type { NoticeCheck } from './notice.js';

const FEWEST_SESSIONS = 5;

const eventOf = (backend: Backend | undefined): string | undefined =>
  backend?.waitEvent ? `${backend.waitEvent.type}/${backend.waitEvent.name}` : undefined;

/** Locks have findings of their own, and a busy server always has sessions that wait for their client's next message. */
export const commonWait: NoticeCheck = ({ sessions }) =>
  [...groupBy(sessions, ({ instance }) => instance).values()].flatMap((all) => {
    const active = all.filter(({ backend }) => backend.state === 'active');
    const activeBefore = all.filter(({ earlier }) => earlier?.state === 'active');
    const [event, nodes] =
      [...groupBy(active, ({ backend }) => eventOf(backend))].find(
        ([, same]) => same.length * 2 > active.length,
      ) ?? [];
    if (!event || /^(Lock|Client)\//.test(event) || nodes!.length < FEWEST_SESSIONS) return [];
    // The work of such sessions is on other nodes, and is nothing that they have in common.
    if (nodes![0].event === 'worker') return [];
    const before = activeBefore.filter(({ earlier }) => eventOf(earlier) === event).length;
    if (before < FEWEST_SESSIONS || before * 2 <= activeBefore.length) return [];
    const { meaning, advice } = rulesOf(all[0].instance).words.crowdIn(event) ?? {};
    return {
      kind: 'common-wait',
      nodes: nodes!,
      summary: `${nodes!.length} of ${active.length} active sessions wait on ${event}${meaning ? `: ${meaning}` : ''}.`,
      advice: advice ?? `Look ${event} up in the manual of the server or of the extension that reports it.`,
    };
  });
