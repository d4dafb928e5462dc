import { ownerOf, type Node, type SeenTransaction } from '../../collector/graph/node.js';
import { duration } from '../../collector/text/words.js';
import type { Row } from './rows.js';
import { span, type Line } from './text.js';

export const SEEN_CAPTION = 'Seen in its transaction:';

/** Says where the lock came from, unless a marked statement does. */
export function originOf({ lock }: SeenTransaction): string | null {
  if (lock === 'before') return 'The lock was already held at the first statement seen.';
  return lock === 'between' ? 'The lock appeared between looks, with no likely statement seen.' : null;
}

export const markOf = ({ statements, lock }: SeenTransaction): string =>
  `${lock === 'marked' && statements.filter(({ tookLock }) => tookLock).length === 1 ? 'took' : 'may have taken'} the lock (inferred)`;

/** For when the latest statement is the marked one, and stands just above. */
export const latestTookIt = (seen: SeenTransaction): string =>
  seen.lock === 'before'
    ? 'The lock was held when first seen: that statement or an earlier took it.'
    : `That statement ${markOf(seen)}.`;

/** What a session's transaction has run, where that adds to its latest statement. `brief` is one row at most. */
export function seenRows(node: Node, indent: Line, brief: boolean): Row[] {
  const { seen } = ownerOf(node);
  if (!seen) return [];
  const row = (...line: Line): Row => ({ line: [...indent, ...line] });
  const { statements } = seen;
  const origin = originOf(seen);
  const note = origin ? [row(span(origin, 'faint'))] : [];
  const mark = span(`${markOf(seen)}: `, 'warn');
  if (brief || statements.length === 1) {
    const taker = statements.find(({ tookLock }) => tookLock);
    if (!taker) return note;
    return taker === statements.at(-1)
      ? [row(span(latestTookIt(seen), 'faint'))]
      : [row(mark, span(taker.query, 'code'))];
  }
  return [
    row(span(SEEN_CAPTION, 'faint')),
    ...statements.map(({ query, ageMillis, tookLock }) =>
      row(
        span(`${duration(ageMillis).padStart(7)} ago  `, 'faint'),
        ...(tookLock ? [mark] : []),
        span(query, 'code'),
      ),
    ),
    ...note,
  ];
}
