import { busyWith } from '../advice/busy.js';
import { ageOf, nameOf } from '../graph/describe.js';
import { inSameStatement } from '../graph/wait-graph.js';
import { duration } from '../text/words.js';
import { olderThan, othersToo, type NoticeCheck } from './notice.js';

export const longStatements: NoticeCheck = ({ graph, sessions, stuckAfterMillis }) => {
  const running = sessions.filter((node) => node.backend.state === 'active' && inSameStatement(node));
  const nodes = olderThan(stuckAfterMillis, running, ({ backend }) => backend.queryStartedAt);
  const [oldest] = nodes;
  if (!oldest) return [];
  const age = duration(ageOf(oldest, oldest.backend.queryStartedAt)!);
  const parts = graph.processes.filter(({ owner }) => owner === oldest);
  return {
    kind: 'long-statement',
    nodes,
    summary: `${nameOf(oldest)} has run a statement for ${age}: it is ${busyWith(oldest, parts)}.${othersToo(nodes, 'statement', 'run')}`,
    advice: null,
  };
};
