import { fullLabel } from '../../collector/graph/describe.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import { matches, moreRows, paragraph, statementSpans, whoOf, type Row } from './rows.js';
import { span } from './text.js';

/** Each notice, with the first few sessions that it is about. The one in the headline does not repeat its sentence. */
export function noticeRows({ notices, status }: LinkedVerdict, fold: number, filter = ''): Row[][] {
  return notices.map(({ kind, nodes, summary, advice, expected, isCalm }, index) => {
    const wanted = filter ? nodes.filter((node) => matches(node, filter)) : nodes;
    if (filter && wanted.length === 0) return [];
    const sessions = wanted.slice(0, fold).map((node): Row => ({
      line: [
        span(`${fullLabel(node)}  `, 'strong'),
        span(`${whoOf(node)}  `, 'faint'),
        ...statementSpans(node),
      ],
      key: `notice ${kind} ${node.id}`,
      node,
    }));
    const sentence = paragraph(
      [span(expected ? 'Expected ' : 'Notice ', expected || isCalm ? 'faint' : 'warn'), span(summary)],
      2,
    );
    const isHeadline = status === 'notice' && index === 0;
    return [
      ...(isHeadline ? [] : [{ ...sentence, key: `notice ${kind} ${index}` }]),
      ...sessions,
      ...moreRows(wanted.length - fold),
      ...(advice ? [paragraph([span(advice)])] : []),
    ];
  });
}
