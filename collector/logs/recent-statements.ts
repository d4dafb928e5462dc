import { tokens } from '../text/sql-tokens.js';
import type { LogFormat, LogRecord } from './record.js';
import { statementOf } from './statements.js';

/** How much of a log is kept, to look back in from a deadlock. */
const KEPT_CHARACTERS = 4 << 20;
const MOST_STATEMENTS = 40;

/** As `log_statement` and the duration settings write it. Parse and bind repeat what execute says. */
const LOGGED = /^(?:duration: [\d.]+ ms +)?(?:statement|execute (?!fetch from )[^:\n]*): /;

interface Unparsed {
  lines: string[];
  /** How far into the log it is. */
  at: number;
}

function firstWordOf(sql: string): string {
  for (const { kind, text } of tokens(sql)) if (kind !== 'comment' && text.trim()) return text.toLowerCase();
  return '';
}

function statementIn({ severity, message, detail, damage }: LogRecord): string | null {
  const label = severity === 'LOG' && LOGGED.exec(message)?.[0];
  if (!label) return null;
  const prepared = /^prepare: PREPARE [^]*?\bAS\s+([^]*)/i.exec(detail)?.[1];
  return statementOf(prepared ?? message.slice(label.length), damage);
}

/** The statements that a log has lately had. They are parsed only if a deadlock asks for them, since there may be millions. */
export class RecentStatements {
  private records: Unparsed[] = [];
  private characters = 0;

  /** Takes every record, with its length. */
  pass(lines: string[], characters: number): void {
    const at = (this.characters += characters);
    const [first = ''] = lines;
    if (first.includes('statement: ') || first.includes('execute ')) this.records.push({ lines, at });
    if (at - (this.records[0]?.at ?? at) > KEPT_CHARACTERS)
      this.records = this.records.filter((record) => at - record.at < 0.75 * KEPT_CHARACTERS);
  }

  /**
   * What a process has run since its BEGIN, but for the statement that now waits. Without a BEGIN in sight it is nothing,
   * because a pooled connection's earlier statements may be anyone's.
   */
  transactionOf(
    format: LogFormat,
    pid: number,
    waiting: string | null,
  ): { earlier: string[]; application: string } {
    const [digits, statements] = [String(pid), [] as string[]];
    let application = '';
    for (let index = this.records.length - 1, lines; (lines = this.records[index--]?.lines);) {
      const record = lines[0]!.includes(digits) ? format.parse(lines) : undefined;
      const sql = record?.pids.length === 1 && record.pids[0] === pid && statementIn(record);
      if (!sql) continue;
      const verb = firstWordOf(sql);
      if (/^(begin|start)$/.test(verb)) {
        const isWaiting = waiting !== null && statements[0]?.startsWith(waiting.replace(/ ?…$/, ''));
        return {
          earlier: statements.slice(Number(isWaiting)).reverse(),
          application: application || record.application,
        };
      }
      const hasEnded = /^(commit|end|abort|rollback)$/.test(verb) && !/^\W*rollback( \w+)? to\b/i.test(sql);
      // A commit that waits is the last statement of its own transaction.
      if ((hasEnded && (statements.length > 0 || sql !== waiting)) || statements.length === MOST_STATEMENTS)
        break;
      application ||= record.application;
      statements.push(sql);
    }
    return { earlier: [], application: '' };
  }
}
