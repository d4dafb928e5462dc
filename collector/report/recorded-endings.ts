import { distinct } from '../../agent/collections.js';
import { nameOf, sessionsOf } from '../graph/describe.js';
import { ownerOf, type Node } from '../graph/node.js';
import type { ServerChange } from '../notices/notice.js';
import { capitalised, listOf } from '../text/words.js';
import type { Finding, LinkedVerdict } from '../verdict/verdict.js';
import type { Ending } from './report.js';

type Fate = 'gone' | 'failed' | 'ended' | 'stayed' | 'unseen';

function fateOf({ backend, prepared, instance }: Node, { instances }: LinkedVerdict): Fate {
  const now = instances.find(({ server }) => server === instance.server);
  if (!now || now.failure !== null) return 'unseen';
  if (prepared) return now.prepared.some(({ gid }) => gid === prepared.gid) ? 'stayed' : 'ended';
  if (!backend) return 'unseen';
  const same = now.backends.find(
    ({ pid, startedAt }) => pid === backend.pid && startedAt === backend.startedAt,
  );
  if (!same) return 'gone';
  if (same.state?.includes('aborted')) return 'failed';
  if (backend.transactionStartedAt === null) return 'unseen';
  return same.transactionStartedAt === backend.transactionStartedAt ? 'stayed' : 'ended';
}

/** For an incident whose server is gone. */
export const endingBy = ({ kind }: ServerChange): Ending =>
  kind === 'restarted'
    ? { kind: 'root-gone', text: 'The server was restarted, which ended all its sessions.' }
    : { kind: 'unknown', text: 'Another server answered after that, so how it ended is not known.' };

/** How a finding ended, as far as the first look without it shows. Looks cannot tell a commit from a rollback. */
export function endingOf({ kind, roots, blocked, suspects }: Finding, after: LinkedVerdict): Ending {
  const servers = new Set([...roots, ...blocked].map(({ instance }) => instance.server));
  if (after.instances.some(({ server, failure }) => servers.has(server) && failure !== null))
    return { kind: 'unknown', text: 'The server could not be seen after that.' };
  if (kind === 'failing') return { kind: 'unknown', text: 'It stopped failing, or was turned off.' };
  if (kind === 'contended') return { kind: 'drained', text: 'The queue drained.' };
  const accused = kind === 'deadlock' ? sessionsOf(roots) : roots.filter((root) => !suspects.includes(root));
  const fates = distinct(accused.map(ownerOf)).map((root) => ({ root, fate: fateOf(root, after) }));
  const who = (wanted: Fate): string =>
    listOf(fates.filter(({ fate }) => fate === wanted).map(({ root }) => nameOf(root)));
  const sentence = (clauses: [Fate, (names: string) => string][]): string =>
    capitalised(listOf(clauses.flatMap(([fate, words]) => (who(fate) ? words(who(fate)) : []))));
  const losses: [Fate, (names: string) => string][] = [
    ['failed', (names) => `a statement of ${names} failed or was cancelled`],
    ['gone', (names) => `${names} disconnected or was terminated`],
  ];
  if (kind === 'deadlock')
    return {
      kind: 'deadlock-broken',
      text: `${sentence(losses) || 'The cycle was broken between two looks, so the victim is not known'}.`,
    };
  const text = sentence([...losses, ['ended', (names) => `the transaction of ${names} ended`]]);
  if (text) return { kind: who('gone') ? 'root-gone' : 'released', text: `${text}.` };
  if (who('stayed'))
    return {
      kind: 'waiters-left',
      text: `The waiting stopped while the transaction of ${who('stayed')} was still open.`,
    };
  return { kind: 'unknown', text: 'The waiting stopped, and the looks do not show why.' };
}
