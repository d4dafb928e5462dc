import { useMemo, type ReactElement } from 'react';
import { ownerOf } from '../../../collector/graph/node.js';
import { worstOf, type LinkedVerdict } from '../../../collector/verdict/verdict.js';
import { reliefText } from '../../rows/advice-rows.js';
import { hasSeveralServers } from '../../rows/finding-rows.js';
import { headline } from '../../rows/headline.js';
import { fit, plainText, span, widthOf, wrap, type Line } from '../../rows/text.js';
import type { Shown } from '../shown.js';
import { Box, Spans } from './terminal.js';

/** A sentence gets more than its usual rows only to show a pid. */
const ROWS = { headline: 3, fix: 1, most: 6 };

export function Header({ shown, columns }: { shown: Shown; columns: number }): ReactElement {
  const { verdict, banner } = shown;
  const lines = useMemo(() => headerLines(verdict, columns), [verdict, columns]);
  return (
    <Box flexDirection="column" flexShrink={0}>
      {lines.map((line, index) => (
        <Spans key={index} line={line} />
      ))}
      {banner && <Spans line={fit(banner, columns)} />}
    </Box>
  );
}

/** The cheapest way out of the worst finding stays in sight, whatever the view. */
function headerLines(verdict: LinkedVerdict, columns: number): Line[] {
  const { roots = [], remedies: [remedy] = [] } = worstOf(verdict) ?? {};
  const pids = new Set(
    [...roots, ...roots.map(ownerOf), ...(remedy?.steps.map(({ target }) => target) ?? [])].map(
      ({ backend, program }) => (backend ?? program)?.pid,
    ),
  );
  const pidsIn = (lines: Line[]): number =>
    lines.flatMap((line) => plainText(line).match(/\d+/g) ?? []).filter((word) => pids.has(Number(word)))
      .length;
  const cut = (sentence: Line, rows: number, tail: Line = []): Line[] => {
    const lines = wrap(sentence, columns, [span(' ')]);
    const rest = lines.splice(rows - 1).flat();
    lines.push([...fit(rest, columns - widthOf(tail)), ...tail]);
    return rows < ROWS.most && pidsIn(lines) < pidsIn([sentence]) ? cut(sentence, rows + 1, tail) : lines;
  };
  const top = cut(headline(verdict), ROWS.headline);
  if (!remedy) return top;
  // The same pid may be another session on another server.
  const [command] = remedy.commands;
  const where = command && hasSeveralServers(verdict) ? ` on ${command.server}` : '';
  const fix = [span(verdict.past ? ' Fix at the time: ' : ` Fix${where}: `, 'good'), span(remedy.title)];
  const relief = reliefText(remedy);
  return [...top, ...cut(fix, ROWS.fix, relief ? [span(`  ${relief}`, 'faint')] : [])];
}
