import { SIGNAL_FUNCTIONS } from '../../../agent/engines/postgresql/sql/signal.js';
import { isClientSession, type Process } from '../../graph/node.js';
import { listOf } from '../../text/words.js';
import type { CommandRules, SignalEffect } from '../engine-rules.js';
import { preconditionOf } from './preconditions.js';
import { quoteLiteral } from './sql/identifiers.js';
import { buildsIndexConcurrently, preventsWraparound } from './statements.js';

const CALLS_SPELLED_OUT = 3;

/** Killing the startup process or the like shuts the server down or restarts it. */
const INSTEAD = new Map([
  ['checkpointer', 'Wait for the checkpoint; with log_checkpoints on, the log says how it goes'],
  [
    'startup',
    'End the transaction on the primary whose lock this standby is replaying; never signal the startup process',
  ],
]);

function effectOf(process: Process): SignalEffect {
  const { type } = process.backend;
  if (type === 'autovacuum worker' || preventsWraparound(process)) {
    const then = preventsWraparound(process)
      ? 'comes back within minutes and starts over'
      : 'starts again later';
    return { cancelIsEnough: type === 'autovacuum worker', loses: `this vacuum run, which ${then}` };
  }
  if (type === 'walsender')
    return {
      whyCancelFails: process.wait ? undefined : 'a cancel would leave it its connection',
      loses: process.loses ?? 'its replication connection, which its client may open again',
    };
  if (type !== null && !isClientSession(process))
    return {
      instead: INSTEAD.get(type) ?? `Wait for the ${type}, or stop it through the feature that runs it`,
    };
  return buildsIndexConcurrently(process) ? { mayLeave: 'an invalid index' } : {};
}

export const COMMAND_RULES: CommandRules = {
  effectOf,
  preconditionOf,
  signal(action, targets) {
    const call = (pid: number | 'pid', precondition: string): string =>
      `SELECT ${SIGNAL_FUNCTIONS[action]}(${pid}) FROM pg_stat_activity WHERE ${precondition};`;
    const text =
      targets.length <= CALLS_SPELLED_OUT
        ? targets.map(({ session, precondition }) => call(session.backend.pid, precondition)).join(' ')
        : call('pid', targets.map(({ precondition }) => `(${precondition})`).join(' OR '));
    const isProtected = targets.some(
      ({ session: { backend } }) => backend.superuser ?? backend.type === 'autovacuum worker',
    );
    const gist = `${SIGNAL_FUNCTIONS[action]}(${listOf(targets.map(({ session }) => String(session.backend.pid)))})`;
    return { database: null, ...(isProtected && { superuser: true }), text, gist };
  },
  rollBack: ({ database, owner, gid }) => ({
    database,
    owner,
    text: `ROLLBACK PREPARED ${quoteLiteral(gid)};`,
  }),
  rollBackLoses:
    'its changes; if its transaction manager decided to commit, use COMMIT PREPARED instead, as the same role',
  preparedAdvice: () => null,
};
