import type { Remedy } from '../../collector/advice/remedies.js';
import type { Command } from '../../collector/advice/steps.js';
import { sentenceOf, sqlOf, type Measure } from '../../collector/text/measures.js';
import { capitalised, count } from '../../collector/text/words.js';
import { paragraph, type Row } from './rows.js';
import { span } from './text.js';

export function reliefText({ frees, mayFree, countsServerProcesses }: Remedy): string {
  const noun = countsServerProcesses ? 'waiter' : 'session';
  if (frees === 0) return mayFree > 0 ? `may free ${count(mayFree, noun)}` : '';
  return `frees ${count(frees, noun)}${mayFree > 0 ? `, and perhaps ${mayFree} more` : ''}`;
}

export function effectOf(remedy: Remedy): string {
  return [capitalised(reliefText(remedy)), remedy.loses && `Loses ${remedy.loses}`]
    .filter(Boolean)
    .map((sentence) => `${sentence}.`)
    .join(' ');
}

/** Where and how to run a command, if that is not obvious. */
export function placeOf(
  { server, database, shell, container, superuser, owner, elsewhere, options }: Command,
  severalServers: boolean,
): string {
  if (container === 'from inside') return `in a shell inside the container of ${server}`;
  if (shell) return `in a shell on the host of ${server}${container ? ', outside its container' : ''}`;
  return [
    superuser && 'as a superuser',
    owner !== undefined && `as its owner${owner === null ? '' : ` ${owner}`} or a superuser`,
    database && `in database ${database}`,
    (severalServers || elsewhere) && `on ${server}`,
    options && `with PGOPTIONS='${options}'`,
  ]
    .filter(Boolean)
    .join(' ');
}

export function remedyRows(
  remedy: Remedy,
  index: number,
  findingKey: string,
  { severalServers, brief }: { severalServers: boolean; brief?: boolean },
): Row[] {
  const label = span(index === 0 ? 'Fix  ' : 'Or   ', 'good');
  const title = paragraph([label, span(`${remedy.title}. `), span(effectOf(remedy), 'faint')], 5);
  return [
    { ...title, key: `${findingKey} fix ${index}` },
    ...remedy.commands.flatMap((command) => {
      const place = placeOf(command, severalServers);
      if (brief && command.gist)
        return paragraph(
          [
            span(`     ${command.gist}`, 'code'),
            span(`${place && ` ${place}`}  (e shows the whole command)`, 'faint'),
          ],
          5,
        );
      return [
        ...(place ? [paragraph([span(`     ${place}:`, 'faint')], 5)] : []),
        paragraph([span(`     ${command.text}`, 'code')], 5),
      ];
    }),
  ];
}

export const causeRows = (cause: string | null | undefined): Row[] =>
  cause ? [paragraph([span('Why  ', 'warn'), span(cause)], 5)] : [];

export const preventionRows = (measures: Measure[], findingKey: string): Row[] =>
  measures.flatMap((measure, index) => [
    ...(index === 0 ? [{ line: [span('To prevent it:', 'good')] }] : []),
    {
      ...paragraph([span('   - ', 'good'), span(sentenceOf(measure))], 5),
      key: `${findingKey} prevention ${index}`,
    },
    ...sqlOf(measure, String).map((sql) => paragraph([span(`     ${sql}`, 'code')], 5)),
  ]);
