import type { Instance } from '../../agent/observation/types.js';
import { count } from '../text/words.js';
import type { Finding, Status, LinkedVerdict } from './verdict.js';

type Evidence = Pick<
  LinkedVerdict,
  'findings' | 'notices' | 'blindSpots' | 'waiting' | 'instances' | 'confirmed'
>;

/** It never sounds all clear while something may be hidden. */
export function statusOf(evidence: Evidence): Pick<LinkedVerdict, 'status' | 'headline'> {
  const { findings, notices, blindSpots, waiting, instances, confirmed } = evidence;
  const [worst] = findings;
  if (worst) {
    const more = findings.length > 1 ? ` (${count(findings.length - 1, 'more finding')})` : '';
    return { status: statusOfFinding(worst), headline: worst.summary + more };
  }
  const serious = blindSpots.filter(({ minor }) => !minor);
  const changing = instances.find(({ phase, source }) => phase && source !== 'none');
  if (instances.every(({ failure }) => failure))
    return {
      status: 'no-connection',
      headline: (confirmed && changing && phaseOf(changing)) || (serious[0]?.what ?? ''),
    };
  if (!confirmed) return { status: 'looking', headline: 'A verdict needs a second look.' };
  if (changing && !changing.failure) return { status: 'unsure', headline: phaseOf(changing) };
  const [notice] = notices;
  if (notice) {
    const more = [
      notices.length > 1 && count(notices.length - 1, 'more notice'),
      serious.length > 0 && count(serious.length, 'blind spot'),
    ].filter(Boolean);
    return { status: 'notice', headline: notice.summary + (more.length > 0 ? ` (${more.join(', ')})` : '') };
  }
  if (serious.length > 0)
    return {
      status: 'unsure',
      headline: `No lasting wait in what can be seen, but see the ${count(serious.length, 'blind spot')}.`,
    };
  const brief =
    waiting > 0
      ? ` ${count(waiting, 'process')} ${waiting > 1 ? 'wait' : 'waits'}, for work that is moving.`
      : '';
  return { status: 'ok', headline: `Nothing is stuck.${brief}` };
}

/** For a start or a shutdown that nothing was seen to hold up. */
function phaseOf({ server, phase, backends }: Instance): string {
  const isStopping = phase!.name === 'stopping';
  const worker = backends.find(({ type }) => type === (isStopping ? 'checkpointer' : 'startup'));
  const doing = worker?.process?.doing;
  const work = worker?.process?.startTicks
    ? `: nothing is seen to hold up ${worker.type} ${worker.pid}${doing ? ` (${doing})` : ''}`
    : '';
  return `${server} is ${isStopping ? 'shutting down' : 'starting up'}${work}.`;
}

export function statusOfFinding({ kind, stuck }: Pick<Finding, 'kind' | 'stuck'>): Status {
  if (kind === 'deadlock' || kind === 'contended') return kind;
  return !stuck ? 'waiting' : kind === 'orphaned' ? 'orphaned' : 'stuck';
}
