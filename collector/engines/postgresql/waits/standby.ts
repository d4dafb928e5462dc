import { groupBy, largest } from '../../../../agent/collections.js';
import type { Instance, Replication } from '../../../../agent/observation/types.js';
import { waitingFor } from '../../../graph/lasting.js';
import { hasWait, isFrozen, statementWait, type Wait } from '../../../graph/node.js';
import { inSameTransaction, type WaitGraph } from '../../../graph/wait-graph.js';
import { postgresRulesOf } from '../../engines.js';
import { eventsNamed } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';
import { farEndOf } from '../far-ends.js';
import { waitsOutsideServer } from './server-process.js';

type Sender = Replication['senders'][number];

/** A committed transaction keeps its locks until enough synchronous standbys have confirmed it. */
function addStandbyWaits(graph: WaitGraph): void {
  for (const node of graph.withEvents.filter(({ event }) => event === 'standby'))
    node.loses =
      'replication: the commit stands here but is not on the standby, and a failover would lose it';
  // A procedure that commits in a loop waits again and again within one statement.
  for (const node of waitingFor(graph, 'standby').filter(inSameTransaction)) {
    const isCommit = node.backend.waitEvent.name === 'SyncRep';
    node.wait = statementWait(node, {
      kind: 'standby',
      what: isCommit
        ? `the ${postgresRulesOf(node.instance)?.mirror?.noun ?? 'standby'} to confirm its commit`
        : 'the standbys in synchronized_standby_slots',
      ...(isCommit
        ? laggards(graph, node.instance)
        : { on: [graph.thing(node.instance, 'standby', 'slots', { label: 'a physical standby' })] }),
    });
  }
}

function quorumOf(synchronousNames: string): { method: string; wanted: number } {
  const [, method = '', wanted = '1'] = /^\s*(first|any)?\s*(\d+)\s*\(/i.exec(synchronousNames) ?? [];
  return { method, wanted: Number(wanted) };
}

function laggards(graph: WaitGraph, instance: Instance): Pick<Wait, 'on' | 'needs'> {
  const mirror = postgresRulesOf(instance)?.mirror;
  if (mirror) return { needs: 'all', on: [mirror.of(graph, instance)] };
  const { senders = [], position = null, synchronousNames = '' } = instance.replication ?? {};
  const { method, wanted } = quorumOf(synchronousNames);
  const connected = senders.filter(({ synchronous }) => synchronous);
  if (connected.length < wanted) {
    const label = `the synchronous standby${synchronousNames && ` (${synchronousNames})`}`;
    const explanation = instance.replication && {
      state: connected.length > 0 ? `has ${connected.length} of ${wanted} connected` : 'is not connected',
      advice: 'Bring the standby back, or correct synchronous_standby_names and reload',
    };
    return { needs: 'all', on: [graph.thing(instance, 'standby', 'synchronous', { label, explanation })] };
  }
  // Whoever has not reached what was written before the first look is behind. With remote_apply it is replay that counts.
  const mark = graph.earlier(instance)?.replication?.position ?? position ?? 0;
  const behind = (field: 'flushed' | 'replayed'): Sender[] =>
    connected.filter((sender) => (sender[field] ?? 0) < mark);
  const isEnough = (late: Sender[]): boolean => connected.length - late.length >= wanted;
  const late = [behind('flushed'), behind('replayed')].find((some) => !isEnough(some)) ?? connected;
  return {
    needs: method.toLowerCase() === 'any' && late.length > 1 ? 'any' : 'all',
    on: late.map(({ pid }) => {
      const sender = graph.process(instance, pid);
      const about = [sender?.backend.application, sender?.backend.client].filter(Boolean).join(', ');
      return graph.thing(instance, 'standby', String(pid), {
        label: `the synchronous standby${about && ` (${about})`}`,
        sender,
        explanation: {
          state: 'is connected but not confirming commits',
          advice:
            "Check the standby and the network to it, and add it to waitgraph's command line; or change synchronous_standby_names and reload",
        },
      });
    }),
  };
}

/** Where a standby is attached and one of its processes is stuck, that is the cause. Runs after the other rules. */
function followStandbys(graph: WaitGraph): void {
  const commits = graph.withEvents.filter(hasWait).filter(({ wait }) => wait.kind === 'standby');
  if (commits.length === 0) return;
  const receivers = new Map(
    graph.processes.flatMap((node) =>
      (node.backend.process?.connections ?? []).map(
        (connection) => [farEndOf(graph, node, connection), node] as const,
      ),
    ),
  );
  const pairs = commits.flatMap(({ wait }) => wait.on.map((standby) => ({ standby, wait: wait })));
  for (const [standby, waits] of groupBy(pairs, (pair) => pair.standby)) {
    if (!standby.sender) continue;
    const receiver = receivers.get(standby.sender);
    const hasFlushed = (): boolean =>
      standby.instance.replication!.senders.some(
        ({ pid, flushed }) =>
          pid === standby.sender?.backend.pid &&
          (flushed ?? 0) >= (graph.earlier(standby.instance)?.replication?.position ?? 0),
      );
    const replayer =
      receiver?.backend.type === 'walreceiver' && hasFlushed()
        ? graph.ofType(receiver.instance, 'startup')
        : undefined;
    const cause = isFrozen(standby.sender)
      ? standby.sender
      : [receiver, replayer].find(
          (node) =>
            node && (node.wait || isFrozen(node) || node.activity === 'sleeping' || waitsOutsideServer(node)),
        );
    if (!cause) continue;
    standby.wait = statementWait(standby, {
      kind: 'standby',
      on: [cause],
      what: `its ${cause.backend.type}${cause.instance === standby.instance ? '' : ` on ${cause.instance.server}`}`,
      waitedMillis: largest(waits.map(({ wait }) => wait.waitedMillis ?? 0)),
    });
  }
}

function isEveryStandbyNeeded({ replication }: Instance): boolean {
  const names = replication?.synchronousNames ?? '';
  return names !== '' && !names.includes('*') && names.split(',').length <= quorumOf(names).wanted;
}

export const STANDBY: WaitRule = {
  events: eventsNamed('SyncRep WaitForStandbyConfirmation'),
  find: { own: addStandbyWaits, onward: followStandbys },
  preventWait: ({ roots }) =>
    roots.some(
      ({ kind, instance }) =>
        kind === 'standby' && !postgresRulesOf(instance)?.mirror && isEveryStandbyNeeded(instance),
    )
      ? [
          {
            text: 'Keep one more synchronous standby than a commit needs, and name them all in synchronous_standby_names, as in ANY 1 (east, west)',
          },
        ]
      : [],
  endsOn: 'progress',
  seenBy: [],
  // An engine that manages its mirrors ignores a cancel while it waits for one.
  cure: (root) =>
    root.backend ? 'holder' : postgresRulesOf(root.instance)?.mirror ? 'none' : 'cancel waiters',
};
