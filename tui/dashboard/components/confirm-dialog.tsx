import type { ReactElement } from 'react';
import type { Assessment } from '../../../collector/advice/intervention.js';
import { fullLabel } from '../../../collector/graph/describe.js';
import { capitalised } from '../../../collector/text/words.js';
import { BLANK, paragraph, statementSpans, whoOf, type Row } from '../../rows/rows.js';
import { span } from '../../rows/text.js';
import { RowList, type Room } from './row-list.js';

export const ConfirmDialog = ({ request, ...room }: Room & { request: Assessment }): ReactElement => (
  <RowList rows={confirmRows(request)} scroll={0} {...room} />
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
