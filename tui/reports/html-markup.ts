import { count } from '../../collector/text/words.js';
import { printable } from '../rows/printable.js';

/** Markup that we wrote. Anything else that goes into a page is text. */
export class Markup {
  constructor(readonly source: string) {}
}

type Content = Markup | string | number | false | null | undefined | Content[];

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(sourceOf).join('');
  if (typeof content === 'number') return String(Math.round(content * 100) / 100);
  return printable(content || '').replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** A template whose values are escaped, unless they are such templates themselves. */
export const markup = (parts: TemplateStringsArray, ...values: Content[]): Markup =>
  new Markup(parts.map((part, index) => part + sourceOf(values[index])).join(''));

export const section = (title: string, body: Markup | Markup[]): Markup =>
  markup`<h2>${title}</h2>\n${body}\n`;

/** A statement keeps its lines. */
export const codeBlock = (text: string): Markup =>
  markup`<pre>${text.split(/\r?\n/).map((line) => markup`${line.replaceAll('\t', '    ')}\n`)}</pre>`;

export const notDrawn = (processes: number): string | false =>
  processes > 0 && ` ${count(processes, 'more process')} ${processes > 1 ? 'are' : 'is'} not drawn.`;

/** A page is read in other time zones than it was made in. */
export const utc = (millis: number): string =>
  `${new Date(millis).toISOString().slice(0, 19).replace('T', ' ')} UTC`;
