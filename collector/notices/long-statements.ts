import { busyWith } from '../advice/busy.js';
import { ageOf, nameOf } from '../graph/describe.js';
import { isFrozen, type Process } from '../graph/node.js';
import { sleepsUnexplained } from '../graph/processor.js';
import { inSameStatement } from '../graph/wait-graph.js';
import { measuresAsText } from '../text/measures.js';
import { duration } from '../text/words.js';
import { olderThan, othersToo, type NoticeCheck } from './notice.js';

const getsOn = (node: Process): boolean =>
  (!node.wait || node.wait.delegated !== undefined || node.session !== undefined) &&
  node.backend.waitEvent?.type !== 'Lock' &&
  !isFrozen(node) &&
  !sleepsUnexplained(node);

export const longStatements: NoticeCheck = ({ graph, sessions, stuckAfterMillis }) => {
  const running = sessions.filter((node) => node.backend.state === 'active' && inSameStatement(node));
  const nodes = olderThan(stuckAfterMillis, running, ({ backend }) => backend.queryStartedAt);
  const [oldest] = nodes;
  if (!oldest) return [];
  const age = duration(ageOf(oldest, oldest.backend.queryStartedAt)!);
  const parts = graph.processes.filter(({ owner }) => owner === oldest);
  const slowness = nodes.find((node) => node.slowness)?.slowness;
  const cause = slowness ? ` ${slowness.cause}` : '';
  return {
    kind: 'long-statement',
    nodes,
    summary: `${nameOf(oldest)} has run a statement for ${age}: it is ${busyWith(oldest, parts)}.${cause}${othersToo(nodes, 'statement', 'run')}`,
    advice: slowness ? measuresAsText([slowness.measure], String) : null,
    isCalm: nodes.every(getsOn),
  };
};
