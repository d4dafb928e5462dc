import { Markup, markup } from './html-markup.js';
import { AXIS_WIDTHS } from './html-ticks.js';

const STYLE = new Markup(`
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5d6778; --paper: #fff; --panel: #f3f5f8; --rule: #d5dae2;
  --bad: #c42b2b; --bad-panel: #fdeeee; --warn: #9a5b00; --good: #1d7a3e; --link: #1d5fb4; --work: #4a7fc1; --hold: #8460b8;
  --mono: ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace }
@media (prefers-color-scheme: dark) { :root { --ink: #e3e7ee; --faint: #9aa5b6; --paper: #14181f; --panel: #1e242e;
  --rule: #364052; --bad: #ff7b72; --bad-panel: #35201f; --warn: #e3a745; --good: #57c27b; --link: #85b8ff } }
body { max-width: 1200px; margin: 0 auto; padding: 24px; font: 15px/1.45 system-ui, sans-serif; color: var(--ink);
  background: var(--paper); overflow-wrap: anywhere }
h1 { font-size: 20px; margin: 0 0 6px } h2 { font-size: 17px; margin: 30px 0 10px; border-bottom: 1px solid var(--rule) }
h3 { font-size: 15px; margin: 18px 0 6px } p { margin: 6px 0 } li { margin: 8px 0 }
.badge { padding: 2px 8px; border-radius: 4px; color: var(--paper); background: var(--bad); white-space: nowrap }
.badge.warn-badge { background: var(--warn) } .badge.good-badge { background: var(--good) }
.faint, figcaption { color: var(--faint); font-size: 13px } figure { margin: 0 } figcaption { margin-top: 8px }
pre { font: 13px/1.4 var(--mono); background: var(--panel); padding: 8px 10px; margin: 4px 0; border-radius: 4px;
  white-space: pre-wrap; max-height: 20em; overflow: auto }
svg { display: block; margin: auto; width: 100% }
.box rect { fill: var(--panel); stroke: var(--faint) } .box.root rect { fill: var(--bad-panel); stroke: var(--bad); stroke-width: 2 }
.box.group rect { fill: var(--paper); stroke-dasharray: 3 3 }
.box text { font: 12px var(--mono); fill: var(--ink); white-space: pre } .box text:first-of-type { font-weight: bold }
.arrow path { fill: none; stroke: var(--faint); stroke-width: 1.2 } .arrow.dashed path { stroke-dasharray: 6 4 }
.arrow.cycle path { stroke: var(--bad); stroke-width: 2.5 } marker.plain { fill: var(--faint) } marker.cycle { fill: var(--bad) }
.arrow text { font: 11px system-ui, sans-serif; fill: var(--faint); text-anchor: middle; stroke: var(--paper);
  stroke-width: 5; paint-order: stroke }
.graph-list { list-style: none; padding: 0; font-size: 13px } .graph-list .in-cycle { color: var(--bad); font-weight: bold }
.graph-list li { padding: 6px 10px; border: 1px solid var(--faint); border-radius: 6px; background: var(--panel) }
.graph-list .is-root { border: 2px solid var(--bad); background: var(--bad-panel) }
table { width: 100%; border-collapse: collapse; font-size: 13px } th, td { text-align: left; vertical-align: top; padding: 2px 8px 2px 0 }
.list tr + tr td, .first > * { border-top: 1px solid var(--rule) } .list td { padding-block: 6px } .list td:first-child { width: 17em }
#timeline { table-layout: fixed } #timeline th { width: 19% } #timeline .length { width: 12%; color: var(--faint) }
.what { width: 33%; white-space: nowrap; overflow: hidden; text-overflow: ellipsis }
#timeline .lane { position: relative; padding: 0 } #timeline .length { padding-left: 10px }
.ticks { container-type: inline-size; position: relative; height: 24px; color: var(--faint); font-size: 12px }
.ticks i { position: absolute; top: 0; height: 4px; border-left: 1px solid var(--faint); margin-left: -1px }
.ticks span { position: absolute; top: 4px; white-space: nowrap; transform: translateX(-50%) }
${AXIS_WIDTHS.map((width) => `@container (max-width: ${width}px) { .needs-${width} .minor { display: none } }`).join('\n')}
.bar { position: absolute; top: 5px; height: 12px; min-width: 2px; border-radius: 2px; background-color: var(--work); print-color-adjust: exact }
.bar.wait { background-color: var(--warn) } .bar.hold { background-color: var(--hold) } .bar.blocker, .bar.error { background-color: var(--bad) }
.bar.vague { background-image: repeating-linear-gradient(135deg, transparent 0 4px, #fff7 4px 7px) }
.now { position: absolute; top: 0; bottom: 0; border-left: 1px solid var(--ink) }
:focus-visible { outline: 3px solid var(--link); outline-offset: 2px } .marks a:focus-visible { z-index: 1 }
a { color: var(--link) } summary { cursor: pointer; margin: 8px 0 } section h2 { padding-bottom: 6px; margin-top: 40px }
.CPU { --kind: #3f9b5f } .IO { --kind: #4a7fc1 } .LWLock { --kind: #e0912f } .IPC { --kind: #8460b8 } .Client { --kind: #2aa5a5 }
.Timeout { --kind: #a89f68 } .Other { --kind: #d473b4 } .Unseen { --kind: #8a93a3 } .Lock { --kind: #d64545 }
.Pool { --kind: #b06a3b } .gap { --kind: var(--rule) }
#chart { margin-top: 16px } #chart svg { height: 180px; background: var(--panel) } #chart rect { fill: var(--kind) }
.plot { position: relative; margin-top: 12px } .plot, #chart .ticks, .marks { margin-left: 36px }
.levels div { position: absolute; left: 0; right: 0; border-top: 1px solid #8884 }
.levels span { position: absolute; right: 100%; top: -9px; padding-right: 5px; font-size: 12px; color: var(--faint); white-space: nowrap }
.timeline { font-size: 13px } .marks { position: relative; margin-top: 4px }
.marks a { position: absolute; min-width: 24px; line-height: 24px; border-radius: 4px; background: var(--ink); color: var(--paper);
  font-size: 13px; font-weight: bold; text-align: center; text-decoration: none; white-space: nowrap; print-color-adjust: exact }
.legend span { display: inline-block; margin-right: 10px }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 4px; background: var(--kind); print-color-adjust: exact }
.ranked { font-size: 14px } .ranked td { padding-block: 4px; vertical-align: baseline } .ranked tr + tr td { border-top: 1px solid var(--rule) }
.number { width: 1%; white-space: nowrap; text-align: right; font-variant-numeric: tabular-nums }
.waiters { display: grid; grid-template-columns: 1fr 1fr; gap: 0 16px; padding: 6px 0; border-top: 1px solid var(--rule) }
.waiters.axis { border: 0; padding: 0 } .waiters pre { max-height: 7em } .track { position: relative; height: 22px }
.costs { display: grid; grid-template-columns: 1fr 1fr; gap: 0 32px }
@media (max-width: 700px) { body { padding: 12px } .waiters, .costs { grid-template-columns: 1fr } .list td { display: block } .list td:first-child { width: auto; padding-bottom: 0 }
  .list tr + tr td + td { border: 0 }
  #timeline, #timeline tbody { display: block }
  #timeline tr { display: grid; grid-template-columns: 1fr auto } #timeline tr > *, #timeline .length { width: auto; border: 0 }
  #timeline .first { border-top: 1px solid var(--rule); margin-top: 6px } #timeline th:empty, #timeline td:empty { display: none }
  #timeline th, #timeline .lane { grid-column: 1 / -1 } #timeline .lane { order: 1; min-height: 22px } .what { white-space: normal } }
`);

/** One page that needs nothing else and runs no script. */
export const page = (title: string, body: Markup): string =>
  markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<style>${STYLE}</style></head><body>
${body}</body></html>
`.source;
