import { memo, type ReactElement } from 'react';
import type { LinkedVerdict } from '../../../collector/verdict/verdict.js';
import { hasSeveralServers, reliefText } from '../../rows/finding-rows.js';
import { headline } from '../../rows/headline.js';
import { fit, span, wrap, type Line } from '../../rows/text.js';
import { Box, Fixed, Spans } from './terminal.js';

const HEADLINE_ROWS = 3;

export function Header({
  verdict,
  banner,
  columns,
}: {
  verdict: LinkedVerdict;
  banner?: Line;
  columns: number;
}): ReactElement {
  return (
    <Box flexDirection="column" flexShrink={0}>
      <Headline verdict={verdict} columns={columns} />
      <Fix verdict={verdict} />
      {banner && <Spans line={fit(banner, columns)} />}
    </Box>
  );
}

const Headline = memo(function Headline({
  verdict,
  columns,
}: {
  verdict: LinkedVerdict;
  columns: number;
}): ReactElement[] {
  const lines = wrap(headline(verdict), columns, [span(' ')]);
  const rest = lines.splice(HEADLINE_ROWS - 1).flat();
  return [...lines, fit(rest, columns)].map((line, index) => <Spans key={index} line={line} />);
});

/** The cheapest way out of the worst finding stays in sight, whatever the view. */
const Fix = memo(function Fix({ verdict }: { verdict: LinkedVerdict }): ReactElement | null {
  const remedy = verdict.findings[0]?.remedies[0];
  if (!remedy) return null;
  // The same pid may be another session on another server.
  const [command] = remedy.commands;
  const where = command && hasSeveralServers(verdict) ? ` on ${command.server}` : '';
  const relief = reliefText(remedy);
  return (
    <Box height={1} overflowX="hidden">
      <Fixed line={[span(verdict.past ? ' Fix at the time: ' : ` Fix${where}: `, 'good')]} />
      <Spans line={[span(remedy.title)]} />
      {relief && <Fixed line={[span(`  ${relief}`, 'faint')]} />}
    </Box>
  );
});
