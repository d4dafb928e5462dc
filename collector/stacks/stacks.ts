import { distinct, groupBy, largestGroups, type NonEmpty } from '../../agent/collections.js';
import type { Frame, Stack } from '../../agent/host/stacks/stack-schema.js';
import { rulesOf } from '../engines/engines.js';
import { ownerOf, type Node } from '../graph/node.js';
import type { InferredSlices } from '../graph/slices.js';
import { count } from '../text/words.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import { explain } from '../verdict/why.js';

/** Processes whose stacks are equal. */
export interface StackGroup {
  /** "7 executors in SendTuple". */
  summary: string;
  nodes: Node[];
  /** The innermost first. */
  frames: Frame[];
}

/** What one round of stacks showed. Plain data, with no value from any process. */
export interface Stacks {
  /** The largest first. */
  groups: StackGroup[];
  refusals: { reason: string; nodes: Node[] }[];
  /** For the queries whose waits could not be read from memory. */
  inferred: InferredSlices[];
  symbolAdvice: string[];
}

/** Every wait goes through these, so they do not tell one from another. */
const PLUMBING =
  /^(Wait(EventSet|Latch)|ConditionVariable|PGSemaphore|pg_usleep$|secure_(raw_)?(read|write)$|pq_|socket_|internal_(flush|put))/;

/** The processes of a node's finding, or else of its session. The node itself and the roots come first. */
export function processesAround(verdict: LinkedVerdict, node: Node): Node[] {
  const { finding } = explain(verdict, node);
  const members = [
    node,
    ...(finding ? [finding.cycle, finding.roots, finding.queue?.holders ?? [], finding.blocked].flat() : []),
  ];
  const current = new Map([...verdict.nodes, ...verdict.background].map((other) => [other.id, other]));
  const sessions = new Set(members.map((member) => ownerOf(member).id));
  const parts = verdict.nodes.filter(
    (other) => other.owner && sessions.has(other.owner.id) && other.backend?.state === 'active',
  );
  return distinct(
    [...members, ...members.map(ownerOf), ...parts].flatMap(({ id }) => current.get(id) ?? []),
  ).filter(({ backend }) => backend);
}

/** The stacks that the engine has written into a trace, of those that `processesAround` gives. */
export function stacksInTrace(verdict: LinkedVerdict, nodes: Node[]): Stacks {
  const stacks = distinct(nodes.flatMap((node) => processesAround(verdict, node))).flatMap((node) => {
    const stack = rulesOf(node.instance).stacks?.knownStack?.(node);
    return stack ? [[node, stack] as const] : [];
  });
  return summariseStacks(verdict, new Map(stacks));
}

export function summariseStacks(verdict: LinkedVerdict, stacks: Map<Node, Stack>): Stacks {
  const all = [...stacks].map(([node, stack]) => ({
    node,
    ...(rulesOf(node.instance).stacks?.knownStack?.(node) ?? stack),
  }));
  const taken = all.filter((one) => 'frames' in one);
  const refused = all.filter((one) => 'refusal' in one);
  const framesOf = new Map(taken.map(({ node, frames }) => [node, frames]));
  const equal = largestGroups(taken, ({ frames }) => frames.map(frameName).join('\n'));
  return {
    groups: equal.map(([, same]) => groupOf(same)),
    refusals: [...groupBy(refused, ({ refusal }) => refusal)].map(([reason, same]) => ({
      reason,
      nodes: same.map(({ node }) => node),
    })),
    inferred: verdict.queries.flatMap((query) => {
      const node = query.processes.find((process) => framesOf.has(process));
      return (node && rulesOf(node.instance).stacks?.inferSlices(query, framesOf)) ?? [];
    }),
    symbolAdvice: distinct(taken.flatMap(({ symbolAdvice }) => symbolAdvice ?? [])),
  };
}

/** With its offset, a frame that has no name can still be looked up by whoever has the symbols. */
export const frameName = ({ name, file, offset }: Frame): string =>
  name ?? (offset === null ? '?' : `${file}+0x${offset.toString(16)}`);

function groupOf(same: NonEmpty<{ node: Node; frames: Frame[] }>): StackGroup {
  const [{ node: first, frames }] = same;
  const nodes = same.map(({ node }) => node);
  const { landmarks = [], plumbing = PLUMBING } = rulesOf(first.instance).stacks ?? {};
  const telling =
    frames.find(({ name }) => name && landmarks.includes(name)) ??
    frames.find(({ name, isOwn }) => isOwn && name && !plumbing.test(name)) ??
    frames[0]!;
  const nouns = distinct(
    nodes.map(({ owner, isWorker }) => (isWorker ? 'worker' : owner ? 'executor' : 'process')),
  );
  const noun = nouns.length === 1 ? nouns[0]! : 'process';
  return { summary: `${count(nodes.length, noun)} in ${frameName(telling)}`, nodes, frames };
}
