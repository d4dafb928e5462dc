import { ownerOf, type Node, type SeenTransaction } from '../../collector/graph/node.js';
import { maskPasswords } from '../../collector/text/redact.js';
import { duration } from '../../collector/text/words.js';
import type { Row } from './rows.js';
import { span, type Line } from './text.js';

export const SEEN_CAPTION = 'Seen in its transaction:';

/** Says where the lock came from, when no statement is marked. */
export function originOf({ lock }: SeenTransaction): string | null {
  if (lock === 'before') return 'The lock was already held at the first statement seen.';
  return lock === 'between' ? 'The lock appeared between looks, with no likely statement seen.' : null;
}

export const markOf = ({ statements }: SeenTransaction): string =>
  `${statements.filter(({ tookLock }) => tookLock).length > 1 ? 'may have taken' : 'took'} the lock (inferred)`;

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
      ? [row(span(`That statement ${markOf(seen)}.`, 'faint'))]
      : [row(mark, span(maskPasswords(taker.query), 'code'))];
  }
  return [
    row(span(SEEN_CAPTION, 'faint')),
    ...statements.map(({ query, ageMillis, tookLock }) =>
      row(
        span(`${duration(ageMillis).padStart(7)} ago  `, 'faint'),
        ...(tookLock ? [mark] : []),
        span(maskPasswords(query), 'code'),
      ),
    ),
    ...note,
  ];
}
