import {
  LIMITS,
  type PastIncident,
  type Pattern,
  type Report,
  type Root,
} from '../../collector/report/report.js';
import { count } from '../../collector/text/words.js';
import { chartFigure } from './html-chart.js';
import { graphFigure } from './html-graph.js';
import { codeBlock, markup, section, utc, type Markup } from './html-markup.js';
import { page } from './html-style.js';
import { percentIn, ticksOver } from './html-ticks.js';
import {
  costOf,
  costTables,
  incidentCountOf,
  lengthOf,
  outcomeOf,
  patternCostOf,
  roleOf,
  sessionSeconds,
  sourcesOf,
  statementsOf,
  stepsOfSide,
  tellingPatterns,
  timeSentenceOf,
  waitingOf,
  whoWaited,
} from './post-mortem-words.js';

/** `moment` is a section on one look that the user chose. */
export function postMortemHtml(report: Report, moment?: Markup): string {
  const { from, until, hasTimes, incidents, notes, time } = report;
  const period = hasTimes && `${utc(from)} to ${utc(until)} (${lengthOf(until - from)}) · `;
  const details = incidents
    .slice(0, LIMITS.detailed)
    .map((incident, index) => incidentSection(incident, index + 1, hasTimes));
  return page(
    `waitgraph: ${count(incidentCountOf(report), 'incident')}${hasTimes ? ` from ${utc(from)}` : ''}`,
    markup`<h1>${outcomeOf(report)}</h1>
<p class="faint">${period}${sourcesOf(report)}</p>
${chartFigure(report)}${moment}${tellingPatterns(report).map((pattern) => patternSection(pattern, hasTimes))}${incidents.length > 0 && section('Incidents, by what they cost', incidentList(report))}${details}${
      time.sessionMillis > 0 && section('Where the time went', timeTables(report))
    }${notes.length > 0 && section('Notes', markup`<ul id="notes">${notes.map((note) => markup`<li>${note}</li>`)}</ul>`)}`,
  );
}

function patternSection(pattern: Pattern, hasTimes: boolean): Markup {
  const { from, until, sides, inversion, prevention } = pattern;
  const columns = sides.map((side) => {
    const { steps, source } = stepsOfSide(side);
    return markup`<div><h3>${side.name}</h3><div class="faint">${source}</div>${steps.map(codeBlock)}</div>`;
  });
  return section(
    `Deadlock pattern: ${patternCostOf(pattern)}`,
    markup`${hasTimes && markup`<p class="faint">${utc(from)} to ${utc(until)}</p>`}${inversion && markup`<p>${inversion}</p>`}<div class="costs">${columns}</div>${prevention?.split('\n').map((line) => markup`<p><b>Prevention:</b> ${line}</p>`)}`,
  );
}

function incidentList(report: Report): Markup {
  const isSeveral = new Set(report.incidents.flatMap(({ server }) => server ?? [])).size > 1;
  const rows = report.incidents.map(({ kind, from, until, server, summary, sessionMillis }, index) => {
    const text = index < LIMITS.detailed ? markup`<a href="#incident-${index + 1}">${summary}</a>` : summary;
    return markup`<tr><td class="number">${index + 1}</td><td class="number"><b>${sessionMillis > 0 ? `${sessionSeconds(sessionMillis)} s` : '?'}</b></td><td>${text}<div class="faint">${[kind, report.hasTimes && utc(from), until > from && lengthOf(until - from), isSeveral && server].filter(Boolean).join(' · ')}</div></td></tr>\n`;
  });
  const [first, rest] = [rows.slice(0, LIMITS.detailed), rows.slice(LIMITS.detailed)];
  const unlisted = incidentCountOf(report) - rows.length;
  return markup`<table class="ranked" id="incidents">${first}</table>${
    rest.length > 0 &&
    markup`<details><summary>${count(rest.length, 'smaller incident')}${unlisted > 0 && `, and ${unlisted} more that are not listed`}</summary><table class="ranked">${rest}</table></details>`
  }`;
}

function incidentSection(incident: PastIncident, rank: number, hasTimes: boolean): Markup {
  const { kind, from, server, summary, roots, holding, blocked, ending, cause, prevention, picture } =
    incident;
  const holders = holding.map(
    ({ application, statement }) =>
      markup`<p><b>Holding in turn:</b> ${application ?? 'sessions'}</p>${statement && codeBlock(statement)}`,
  );
  return markup`<section id="incident-${rank}"><h2>${rank}. <span class="badge">${kind.toUpperCase()}</span> ${summary}</h2>
<p class="faint">${[hasTimes && utc(from), server, costOf(incident), incident.expected && 'expected'].filter(Boolean).join(' · ')} · <a href="#chart">back to the chart</a></p>
${roots.map(rootOf)}${holders}${cause && markup`<p><b>Why:</b> ${cause}</p>`}<p><b>Ending:</b> ${ending.text}</p>${prevention?.split('\n').map((line) => markup`<p><b>Prevention:</b> ${line}</p>`)}
${picture && picture.boxes.length > 1 && markup`<h3>Who waited for whom</h3>${graphFigure(picture, `graph-${rank}`)}`}
${blocked.length > 0 && markup`<h3>Who waited, and when</h3>${timeline(incident, hasTimes)}`}</section>\n`;
}

const rootOf = (root: Root): Markup =>
  markup`<p><b>${roleOf(root)}:</b> ${root.name} ${root.state}</p>${statementsOf(root).map(
    ([what, sql]) => markup`<div class="faint">${what}:</div>${codeBlock(sql)}`,
  )}${root.lockNote && markup`<div class="faint">${root.lockNote}</div>`}\n`;

/** A row for each group of like waiters, in the order in which they came. */
function timeline(incident: PastIncident, hasTimes: boolean): Markup {
  const rows = incident.blocked
    .toSorted((a, b) => a.stretches[0]!.from - b.stretches[0]!.from)
    .map((waiters) => {
      const bars = waiters.stretches.map(({ from, until }) => {
        const left = percentIn(incident, from);
        return markup`<div class="bar wait" style="left:${left}%;width:${percentIn(incident, until) - left}%"></div>`;
      });
      return markup`<div class="waiters"><div><b>${whoWaited(waiters)}</b> ${waitingOf(waiters)}${waiters.statement && codeBlock(waiters.statement)}</div><div class="track">${bars}</div></div>\n`;
    });
  return markup`<div class="timeline"><div class="waiters axis"><div></div>${ticksOver(incident, hasTimes, 'half')}</div>${rows}</div>`;
}

function timeTables(report: Report): Markup {
  const tables = costTables(report.time).map(
    ({ title, rows }) =>
      markup`<div><h3>${title}</h3><table class="ranked">${rows.map(
        ({ seconds, percent, name }) =>
          markup`<tr><td class="number">${seconds} s</td><td class="number faint">${percent}%</td><td>${name}</td></tr>`,
      )}</table></div>\n`,
  );
  return markup`<p>${timeSentenceOf(report)}</p><div class="costs">${tables}</div>`;
}
