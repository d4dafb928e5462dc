import type { ReactElement } from 'react';
import type { Assessment, Fix } from '../../../collector/verdict/intervention.js';
import { fullLabel } from '../../../collector/graph/describe.js';
import { capitalised } from '../../../collector/text/words.js';
import { effectOf } from '../../rows/finding-rows.js';
import { BLANK, paragraph, statementSpans, whoOf, type Row } from '../../rows/rows.js';
import { span } from '../../rows/text.js';
import { RowList, type Room } from './row-list.js';

const STEPS_SHOWN = 4;

export const ConfirmDialog = ({ request, ...room }: Room & { request: Assessment | Fix }): ReactElement => (
  <RowList rows={'remedy' in request ? fixRows(request) : confirmRows(request)} scroll={0} {...room} />
);

export function confirmRows({ action, target, consequences }: Assessment): Row[] {
  return [
    paragraph([span(`${capitalised(action)} ${fullLabel(target)} on ${target.instance.server}?`, 'bad')]),
    BLANK,
    { line: [span(whoOf(target))] },
    { line: statementSpans(target) },
    BLANK,
    ...consequences.map((sentence) => paragraph([span(sentence, 'warn')])),
  ];
}

/** What is lost comes before the sessions, so that a small screen never hides it. */
function fixRows({ remedy, steps }: Fix): Row[] {
  const hidden = steps.length - STEPS_SHOWN;
  return [
    paragraph([span(`${remedy.title}?`, 'bad')]),
    paragraph([span(effectOf(remedy), 'warn')]),
    BLANK,
    ...steps.slice(0, STEPS_SHOWN).flatMap(({ action, target }) => [
      {
        line: [
          span(`${capitalised(action)} ${fullLabel(target)} on ${target.instance.server}  `, 'strong'),
          span(whoOf(target)),
        ],
      },
      { line: [span('  '), ...statementSpans(target)] },
    ]),
    ...(hidden > 0 ? [{ line: [span(`and ${hidden} more`, 'faint')] }] : []),
  ];
}
