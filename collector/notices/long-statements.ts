import { busyWith } from '../graph/busy.js';
import { ageOf, nameOf } from '../graph/describe.js';
import { inSameStatement } from '../graph/wait-graph.js';
import { count, duration } from '../text/words.js';
import { olderThan, type NoticeCheck } from './notice.js';

export const longStatements: NoticeCheck = ({ graph, sessions, stuckAfterMillis }) => {
  const running = sessions.filter((node) => node.backend!.state === 'active' && inSameStatement(node));
  const nodes = olderThan(stuckAfterMillis, running, ({ backend }) => backend!.queryStartedAt);
  const [oldest] = nodes;
  if (!oldest) return [];
  const age = duration(ageOf(oldest, oldest.backend!.queryStartedAt)!);
  const doing = busyWith(
    oldest,
    graph.processes.filter(({ owner }) => owner === oldest),
  );
  const others =
    nodes.length > 1
      ? ` ${count(nodes.length - 1, 'other statement')} ${nodes.length > 2 ? 'have' : 'has'} run for long too.`
      : '';
  return [
    {
      kind: 'long-statement',
      nodes,
      summary: `${nameOf(oldest)} has run a statement for ${age}: it is ${doing}.${others}`,
      advice: null,
    },
  ];
};
