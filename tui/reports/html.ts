import { evidenceOf, fullLabel, predicateOf, waitClause } from '../../collector/graph/describe.js';
import { ownerOf, type Node, type SeenTransaction } from '../../collector/graph/node.js';
import { SpanBuilder } from '../../collector/telemetry/span-builder.js';
import { sentenceOf, sqlOf } from '../../collector/text/measures.js';
import type { ShowQuery } from '../../collector/text/redact.js';
import { count, duration } from '../../collector/text/words.js';
import type { Finding, LinkedVerdict, Queue, StatementGroup } from '../../collector/verdict/verdict.js';
import { effectOf, placeOf } from '../rows/advice-rows.js';
import { hasSeveralServers, titleOf } from '../rows/finding-rows.js';
import { headline, serversOf } from '../rows/headline.js';
import { groupText } from '../rows/queue-rows.js';
import { waitedOf, whoOf } from '../rows/rows.js';
import { latestTookIt, markOf, originOf, SEEN_CAPTION } from '../rows/seen-rows.js';
import { graphFigure } from './html-graph.js';
import { codeBlock, markup, section, utc, type Markup } from './html-markup.js';
import { pictureOf } from './html-picture.js';
import { page } from './html-style.js';
import { timelineFigure } from './html-timeline.js';

const MAX_FINDINGS = 20;
const MAX_SESSIONS = 200;

const more = (items: unknown[], shown: number, noun: string): Markup | false =>
  items.length > shown && markup`<p class="faint">and ${count(items.length - shown, `more ${noun}`)}</p>`;

export function htmlReport(verdict: LinkedVerdict, showQuery: ShowQuery): string {
  return page(
    `waitgraph: ${headline(verdict)[0]!.text.trim()} at ${utc(verdict.takenAt)}`,
    markup`<h1>${headlineOf(verdict)}</h1>\n${bodyOf(verdict, showQuery)}`,
  );
}

/** One look, as a part of a longer page. */
export const momentSection = (verdict: LinkedVerdict, showQuery: ShowQuery): Markup =>
  markup`<section id="moment"><h2>At ${utc(verdict.takenAt)}: ${headlineOf(verdict)}</h2>\n${bodyOf(verdict, showQuery)}</section>`;

function headlineOf(verdict: LinkedVerdict): Markup {
  const [badge, sentence] = headline(verdict);
  return markup`<span class="badge ${badge!.tone}">${badge!.text.trim()}</span>${sentence!.text}`;
}

function bodyOf(verdict: LinkedVerdict, showQuery: ShowQuery): Markup {
  const { findings, blindSpots, takenAt } = verdict;
  const builder = new SpanBuilder({ showQuery });
  const spans = [...builder.next(verdict), ...builder.finish()];
  const remedies = findings.slice(0, MAX_FINDINGS).map((finding) => remedyOf(finding, verdict, showQuery));
  const notices = verdict.notices.map(
    ({ summary, advice, expected }) =>
      markup`<li>${expected && 'Expected: '}${summary}${advice && markup`<br><span class="faint">${advice}</span>`}</li>`,
  );
  const spots = blindSpots.map(
    ({ what, fix }) => markup`<li>${what}<br><span class="faint">Fix: ${fix}</span></li>`,
  );
  return markup`<p class="faint">${serversOf(verdict)} · ${utc(takenAt)}</p>
${
  findings.length > 0 && [
    section(
      verdict.past ? 'The ways out at the time' : 'What to do',
      markup`${remedies}${more(findings, MAX_FINDINGS, 'finding')}`,
    ),
    section('Who waits for whom', graphFigure(pictureOf(findings, showQuery), 'graph')),
    section('Timeline', timelineFigure(verdict, spans)),
    section('Sessions', sessionsTable(verdict, showQuery)),
  ]
}${notices.length > 0 && section('Notices', markup`<ul>${notices}</ul>`)}${spots.length > 0 && section('Blind spots', markup`<ul>${spots}</ul>`)}`;
}

function remedyOf(finding: Finding, verdict: LinkedVerdict, showQuery: ShowQuery): Markup {
  const { cause, queue, summary, engineResponse, hints, plan, remedies, prevention } = finding;
  const options = remedies.map((remedy, index) => {
    const commands = remedy.commands.map((command) => {
      const place = placeOf(command, hasSeveralServers(verdict));
      return markup`${place && markup`<div class="faint">${place}:</div>`}<pre>${command.text}</pre>`;
    });
    return markup`<li>${index > 0 && 'Or: '}${remedy.title}. <span class="faint">${effectOf(remedy)}</span>${commands}</li>`;
  });
  const notes = (text: string | null): Markup | null => (text ? markup`<p>${text}</p>` : null);
  return markup`<h3>${titleOf(finding)}${(verdict.findings.length > 1 || finding.expected) && `: ${summary}`}</h3>
${notes(engineResponse)}${notes(cause && `Why: ${cause}`)}${queue && sidesOf(queue)}${plan && planOf(plan)}${hints.map((hint) => notes(`Hint: ${hint}`))}<ul>${options}</ul>${prevention.map((measure) => markup`<p>To prevent it: ${sentenceOf(measure)}</p>${measure.sql && markup`<pre>${sqlOf(measure, showQuery).join('\n')}</pre>`}`)}\n`;
}

function sidesOf({ holding, waiting }: Queue): Markup {
  const side = (verb: string, groups: StatementGroup[]): Markup[] =>
    groups.map(
      (group) => markup`<div class="faint">${verb}: ${groupText(group)}</div><pre>${group.statement}</pre>`,
    );
  return markup`${side('Holding', holding)}${side('Waiting', waiting)}`;
}

function planOf({ mismatch, nodes, causes }: NonNullable<Finding['plan']>): Markup {
  if (mismatch) return markup`<p>The plan is not this query's: ${mismatch}</p>`;
  const lines = nodes.map(
    ({ label, line, text }) => markup`${label}${line !== null && `, line ${line}`}: ${text}\n`,
  );
  return markup`${lines.length > 0 && markup`<p>In the plan:</p><pre>${lines}</pre>`}${causes.map(({ summary, avoid }) => markup`<p>The cause: ${summary} ${avoid}</p>`)}`;
}

function sessionsTable({ findings }: LinkedVerdict, showQuery: ShowQuery): Markup {
  const sessions = [
    ...new Set(findings.flatMap(({ roots, blocked }) => [...roots, ...blocked].map(ownerOf))),
  ];
  const rows = sessions.slice(0, MAX_SESSIONS).map((node) => {
    const query = node.backend?.query && showQuery(node.backend.query);
    const caption =
      !node.wait &&
      markup`<div class="faint">Latest statement, which need not be the one that took a lock:</div>`;
    const who = [whoOf(node), node.backend?.client].filter(Boolean).join(' from ');
    return markup`<tr><td><b>${fullLabel(node)}</b><div class="faint">${who}</div></td><td>${statusOf(node)}${
      query && markup`${caption}${codeBlock(query)}`
    }${node.seen?.lock && seenOf(node.seen, showQuery)}</td></tr>\n`;
  });
  return markup`<table class="list" id="sessions">${rows}</table>${more(sessions, MAX_SESSIONS, 'session')}`;
}

function seenOf(seen: SeenTransaction, showQuery: ShowQuery): Markup {
  const origin = originOf(seen);
  if (seen.statements.length === 1)
    return markup`<div class="faint">${seen.statements[0]!.tookLock ? latestTookIt(seen) : origin}</div>`;
  const lines = seen.statements.map(
    ({ query, ageMillis, tookLock }) =>
      markup`${duration(ageMillis)} ago  ${tookLock && markup`<b>${markOf(seen)}:</b> `}${showQuery(query)}\n`,
  );
  return markup`<div class="faint">${SEEN_CAPTION}</div><pre>${lines}</pre>${origin && markup`<div class="faint">${origin}</div>`}`;
}

function statusOf(node: Node): string {
  if (!node.wait) return predicateOf(node);
  const notes = [waitedOf(node), evidenceOf(node) === 'inferred' && 'inferred'].filter(Boolean).join(', ');
  return waitClause(node) + (notes && ` (${notes})`);
}
