import type { UnreadPlan } from '../../agent/observation/types.js';
import type { ShownPlan } from '../../collector/plans/running.js';
import { paragraph, type Row } from './rows.js';
import { span } from './text.js';

/** The plan of a running statement, with the nodes at which it waits, and then its hazards. */
export function runningPlanRows(plan: ShownPlan | UnreadPlan | null): Row[] {
  if (!plan) return [];
  if ('unread' in plan) {
    const fix = plan.fix ? ` To see it, ${plan.fix}.` : '';
    return [paragraph([span(`Its plan is not shown: ${plan.unread}.${fix}`, 'faint')], 2)];
  }
  const { lines, nested, hazards } = plan;
  const digits = String(lines.length).length;
  const title = nested ? 'The plan of the cursor or loop that it runs now:' : 'Its plan:';
  return [
    { line: [span(title, 'faint')] },
    ...lines.map(({ text, waits }, index) => ({
      line: [
        span(`${String(index + 1).padStart(digits + 2)}  `, 'faint'),
        span(text, waits.length > 0 ? 'strong' : 'plain'),
        span(waits.length > 0 ? `  ◀ ${waits.join('; ')}` : '', 'bad'),
      ],
    })),
    ...hazards.flatMap(({ rule, summary, nodes, avoid, caused }) => {
      const cited = nodes.flatMap(({ line }) => line ?? []).sort((a, b) => a - b);
      const lead = `${caused ? 'The cause' : 'A hazard'} (${rule}, lines ${cited.join(', ')}): `;
      return [
        paragraph([span(lead, caused ? 'bad' : 'warn'), span(summary)], 2),
        ...(avoid ? [paragraph([span('  To avoid it: ', 'good'), span(avoid)], 2)] : []),
      ];
    }),
  ];
}
