import { largestGroups } from '../../agent/collections.js';
import { isIdle } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { freeSlotsOf, takesSlot } from '../graph/connection-slots.js';
import { isNamedServer } from '../graph/node.js';
import { listOf } from '../text/words.js';
import { clientNameOf } from './exhausted-pools.js';
import type { NoticeCheck } from './notice.js';

/** Slots are nearly taken when no more than this share of them is free. */
const LAST_SHARE = 0.1;

export const connectionSlots: NoticeCheck = ({ graph }) =>
  graph.now.instances.flatMap((instance) => {
    const [slots, free] = [instance.connectionSlots, freeSlotsOf(instance)];
    if (!slots || free === undefined || free > slots * LAST_SHARE || !isNamedServer(instance)) return [];
    const sessions = graph.processesOf(instance).filter(({ backend, owner }) => !owner && takesSlot(backend));
    const clients = largestGroups(sessions, clientNameOf);
    const shares = clients.map(([name, own]) => {
      const idle = own.filter(({ backend }) => isIdle(backend)).length;
      return `${name} has ${own.length}${idle > 0 ? ` (${idle} idle)` : ''}`;
    });
    const taken = free === 0 ? `All ${slots}` : `${slots - free} of the ${slots}`;
    return {
      kind: 'connection-slots',
      nodes: clients.flatMap(([, own]) => own),
      summary: `${taken} ordinary connection slots of ${instance.server} are taken: ${listOf(shares, 2)}.`,
      advice: rulesOf(instance).words.noticeAdvice['connection-slots'],
    };
  });
