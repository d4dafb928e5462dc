import { paragraph, type Row } from '../../rows/rows.js';
import { pad, span } from '../../rows/text.js';

const LABEL_COLUMNS = 17;

/** Labels and their values. One without a value is left out. */
export function fieldRows(entries: [string, string | number | null | undefined | false][]): Row[] {
  return entries.flatMap(([label, value]) =>
    value || value === 0
      ? paragraph([...pad([span(label, 'faint')], LABEL_COLUMNS), span(String(value))], LABEL_COLUMNS)
      : [],
  );
}
