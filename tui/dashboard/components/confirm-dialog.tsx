import type { ReactElement } from 'react';
import { fullLabel } from '../../../collector/graph/describe.js';
import type { Node } from '../../../collector/graph/node.js';
import { capitalised } from '../../../collector/text/words.js';
import type { Assessment, Fix } from '../../../collector/verdict/intervention.js';
import { effectOf } from '../../rows/advice-rows.js';
import { BLANK, moreRows, paragraph, statementSpans, whoOf, type Row } from '../../rows/rows.js';
import { span } from '../../rows/text.js';
import { RowList, type Room } from './row-list.js';

const STEPS_SHOWN = 4;

export const ConfirmDialog = ({ request, ...room }: Room & { request: Assessment | Fix }): ReactElement => (
  <RowList rows={'remedy' in request ? fixRows(request) : confirmRows(request)} scroll={0} {...room} />
);

const stepText = (action: string, target: Node): string =>
  `${capitalised(action)} ${fullLabel(target)} on ${target.instance.server}`;

export function confirmRows({ action, target, consequences }: Assessment): Row[] {
  return [
    paragraph([span(`${stepText(action, target)}?`, 'bad')]),
    BLANK,
    { line: [span(whoOf(target))] },
    { line: statementSpans(target) },
    BLANK,
    ...consequences.map((sentence) => paragraph([span(sentence, 'warn')])),
  ];
}

/** What is lost comes before the sessions, so that a small screen never hides it. */
function fixRows({ remedy, steps }: Fix): Row[] {
  return [
    paragraph([span(`${remedy.title}?`, 'bad')]),
    paragraph([span(effectOf(remedy), 'warn')]),
    BLANK,
    ...steps
      .slice(0, STEPS_SHOWN)
      .flatMap(({ action, target }) => [
        { line: [span(`${stepText(action, target)}  `, 'strong'), span(whoOf(target))] },
        { line: [span('  '), ...statementSpans(target)] },
      ]),
    ...moreRows(steps.length - STEPS_SHOWN),
  ];
}
