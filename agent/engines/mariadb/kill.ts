import type { SignalAction } from '../../agent.js';

/**
 * Statements that signal the session for which `precondition` holds in PROCESSLIST, and do nothing if there is none.
 * KILL takes no subquery. A cancel names the statement, so it cannot reach the next one.
 */
export const killStatements = (action: SignalAction, precondition: string): string[] => [
  `SET @kill = (SELECT ${action === 'cancel' ? "CONCAT('KILL QUERY ID ', QUERY_ID)" : "CONCAT('KILL CONNECTION ', ID)"} FROM information_schema.PROCESSLIST WHERE ${precondition})`,
  "EXECUTE IMMEDIATE IFNULL(@kill, 'DO 0')",
];
