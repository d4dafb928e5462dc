import { coordinatesSessions } from '../../agent/engines/postgresql/family/drivers.js';
import type { FlowEvent, LockEvent, ProbeEvent } from '../../agent/probes/event.js';
import type { Armed } from '../../agent/probes/request-schema.js';
import { count, listOf } from '../../collector/text/words.js';
import type { Totals } from '../../collector/tracing/totals.js';
import { printableJson } from '../rows/printable.js';
import { aligned, linesAsText } from './columns.js';

export function microseconds(micros: number): string {
  if (micros < 1000) return `${Math.round(micros)}us`;
  return micros < 999_950 ? `${(micros / 1000).toFixed(1)}ms` : `${(micros / 1e6).toFixed(2)}s`;
}

export const segmentName = (segment: number): string =>
  coordinatesSessions({ segment }) ? 'coordinator' : `seg${segment}`;

function timestamp(millis: number): string {
  const micros = Math.round(millis * 1000);
  return new Date(Math.floor(micros / 1000))
    .toISOString()
    .replace('Z', `${String(micros % 1000).padStart(3, '0')}Z`);
}

export function armedLine({ probes, servers, elsewhere, missing }: Armed, purpose: string): string {
  const notes = [
    elsewhere.length > 0 && `; not on ${listOf(elsewhere)}, whose processes are not visible here`,
    missing.length > 0 && `; without ${listOf(missing)}, which the binary has no symbol for`,
  ];
  const where = servers.length > 0 ? ` on ${listOf(servers)}` : '';
  return linesAsText(`armed ${count(probes, 'probe')}${where} ${purpose}${notes.filter(Boolean).join('')}`);
}

export function eventAsJson(event: ProbeEvent): string {
  return `${printableJson(JSON.stringify({ ...event, time: timestamp(event.time) }))}\n`;
}

export function eventAsText(event: ProbeEvent): string {
  const time = timestamp(event.time).slice(11, -1);
  if (event.event === 'lost') return `${time} lost ${count(event.count, 'event')}\n`;
  const { pid, thread, segment, slice, stack = [] } = event;
  const who = [
    `pid ${pid}`,
    thread !== undefined && thread !== pid && `thread ${thread}`,
    segment !== undefined && segmentName(segment),
    slice !== undefined && `slice ${slice}`,
  ];
  const what = 'key' in event ? lockWords(event) : flowWords(event);
  const head = `${time} ${event.event.padEnd(7)} ${who.filter(Boolean).join(' ')}  ${what}`;
  return linesAsText(head, ...stack.map((frame) => `    ${frame}`));
}

function lockWords({ mode, object, waitedUs, heldUs, reason }: LockEvent): string {
  return [
    mode ? `${mode} on ${object}` : object,
    waitedUs !== undefined && `waited ${microseconds(waitedUs)}`,
    heldUs !== undefined && `held ${microseconds(heldUs)}`,
    reason && `(${reason})`,
  ]
    .filter(Boolean)
    .join('  ');
}

function flowWords({ event, object, peer, rows, sleeps, waitedUs }: FlowEvent): string {
  const other = [
    peer.slice !== undefined && `slice ${peer.slice}`,
    peer.segment !== undefined && `on ${segmentName(peer.segment)}`,
    peer.pid !== undefined && `pid ${peer.pid}`,
  ].filter(Boolean);
  return [
    other.length > 0 ? `${object} ${event === 'recv' ? 'from' : 'to'} ${other.join(' ')}` : object,
    rows !== undefined && count(rows, 'row'),
    sleeps !== undefined && `slept ${count(sleeps, 'time')}`,
    waitedUs !== undefined && `waited ${microseconds(waitedUs)}`,
    event === 'stop' && '(squelch)',
  ]
    .filter(Boolean)
    .join('  ');
}

const LOCK_HEADS = [
  'object',
  'mode',
  'gets',
  'waits',
  'cancels',
  'waited',
  'held',
  'p50',
  'p95',
  'p99',
  'max',
];
const FLOW_HEADS = ['object', 'rows sent', 'received', 'sleeps', 'eos', 'stops'];

const table = (heads: string[], body: (string | number)[][], firstFigure: number): string[] =>
  body.length === 0 ? [] : ['', ...aligned([heads, ...body.map((row) => row.map(String))], firstFigure)];

export function totalsAsText(totals: Totals): string {
  const locks = totals
    .locks()
    .map(({ object, mode, gets, waits, cancels, waitedUs, held }) => [
      ...[object, mode ?? '', gets, waits, cancels, waits > 0 ? microseconds(waitedUs) : '-'],
      ...(['totalUs', 'p50Us', 'p95Us', 'p99Us', 'maxUs'] as const).map((name) =>
        held ? microseconds(held[name]) : '-',
      ),
    ]);
  const flows = totals
    .flows()
    .map(({ object, sent, received, sleeps, ends, stops }) => [object, sent, received, sleeps, ends, stops]);
  const sum = `${count(totals.events, 'event')}, ${totals.lost} lost`;
  return linesAsText(...table(LOCK_HEADS, locks, 2), ...table(FLOW_HEADS, flows, 1), '', sum);
}
