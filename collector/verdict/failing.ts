/** Background work that starts again and again, and never gets on. */
import { advice } from '../advice/remedies.js';
import type { BackgroundWork } from '../engines/engine-rules.js';
import { rulesOf } from '../engines/engines.js';
import { fullLabel, sessionsOf } from '../graph/describe.js';
import type { Node, Waiting } from '../graph/node.js';
import { FIRM_MILLIS } from '../graph/queues.js';
import { WaitGraph } from '../graph/wait-graph.js';
import { capitalised, count, duration } from '../text/words.js';
import type { Finding } from './verdict.js';

/** A try that is due begins within this. */
const START_MILLIS = 1500;
/** Failures that are further apart may have had progress between them. */
const STREAK = { failures: 3, gapMillis: 60_000 };

interface KnownWork {
  last: BackgroundWork;
  /** When it was first seen with no worker, since it last had one that lasted. */
  downAt?: number;
  /** When its latest failures were counted. */
  failedAt: number[];
  /** Set while it is failing. */
  since?: number;
}

/** Follows the server's own work from look to look. */
export class FailureMemory {
  /** Some work has no worker, and its next try will tell whether it fails. */
  isInDoubt = false;
  private known = new Map<string, KnownWork>();

  constructor(private readonly stuckAfterMillis: number) {}

  /** Adds a finding for each that fails. It takes in the sessions that wait for that work. */
  next(graph: WaitGraph, findings: Finding[]): Finding[] {
    const before = this.known;
    this.known = new Map();
    this.isInDoubt = false;
    let all = findings;
    for (const instance of graph.now.instances)
      for (const work of rulesOf(instance).backgroundWork(graph, instance)) {
        const key = `failing ${instance.server} ${work.key}`;
        const known = followed(graph.earlier(instance) && before.get(key), work);
        this.known.set(key, known);
        if (known.since === undefined) {
          this.isInDoubt ||=
            known.downAt !== undefined || (work.state === 'starting' && Boolean(work.failures));
        } else if (graph.earlier(instance)) {
          const root = work.root();
          const waiting = all.find(
            ({ kind, roots }) => kind === 'blocked' && roots.length === 1 && roots[0] === root,
          );
          all = [
            ...all.filter((finding) => finding !== waiting),
            this.describe(key, root, work, work.readAt - known.since, waiting),
          ];
        }
      }
    return all;
  }

  private describe(
    key: string,
    root: Node,
    work: BackgroundWork,
    lastedMillis: number,
    waiting: Finding | undefined,
  ): Finding {
    const { blocked = [], behind = new Map<Node, Waiting[]>(), remedies = [] } = waiting ?? {};
    const state = work.describe(`at least ${duration(lastedMillis)}`);
    root.explanation = { state, advice: work.advice };
    const waiters = sessionsOf(blocked).length;
    return {
      kind: 'failing',
      key,
      roots: [root],
      blocked,
      behind,
      cycle: [],
      suspects: [],
      summary: `${capitalised(fullLabel(root))} ${state}${waiters > 0 ? `, and blocks ${count(waiters, 'session')}` : ''}. ${work.detail}`,
      engineResponse: null,
      hints: [],
      remedies: [advice(work.advice), ...remedies.filter(({ steps }) => steps.length > 0)],
      cause: null,
      prevention: [],
      lastedMillis,
      timing: 'at least',
      stuck: lastedMillis >= this.stuckAfterMillis || (waiting?.stuck ?? false),
    };
  }
}

function followed(known: KnownWork | undefined, work: BackgroundWork): KnownWork {
  const { state, readAt, retryMillis, provenMillis } = work;
  const { last = work } = known ?? {};
  const hasFailed = (work.failures ?? 0) > (last.failures ?? 0);
  const hasMoved = state === 'up' || (work.position ?? last.position) !== (last.position ?? work.position);
  const earlier = known?.failedAt ?? [];
  const isSameStreak = readAt - (earlier.at(-1) ?? readAt) <= STREAK.gapMillis;
  const failedAt = [...(isSameStreak ? earlier : []), ...(hasFailed ? [readAt] : [])].slice(-STREAK.failures);
  const wasDownAt = hasMoved ? undefined : known?.downAt;
  const downAt = wasDownAt ?? (state === 'down' ? readAt : undefined);

  // A worker may run for a while before it fails, so it gets twice as long as the others took.
  const [first = 0, , third] = failedAt;
  const isInStreak = third !== undefined && readAt - third <= third - first;
  const starts = [
    provenMillis !== undefined && readAt - provenMillis,
    (wasDownAt !== undefined || isInStreak) && known?.since,
    // It had failed before it was seen with no worker, and has now done so again.
    wasDownAt !== undefined &&
      hasFailed &&
      Math.min(wasDownAt, last.failures ? readAt - retryMillis : Infinity),
    wasDownAt !== undefined &&
      state === 'down' &&
      readAt - wasDownAt >= Math.min(retryMillis, FIRM_MILLIS) + START_MILLIS &&
      wasDownAt,
    isInStreak && first,
  ].filter((start) => typeof start === 'number');
  return { last: work, downAt, failedAt, since: starts.length > 0 ? Math.min(...starts) : undefined };
}
