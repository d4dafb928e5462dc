/**
 * A verdict is handed out as plain data, in which a node is named by its id and an instance by its server.
 * Whoever walks its graph asks for `linked`, which follows those names once.
 */
import { onceFor, remember } from '../../agent/collections.js';
import type { Instance } from '../../agent/observation/types.js';
import { isProcess, type Node, type Wait } from '../graph/node.js';
import type { Finding, LinkedVerdict } from './verdict.js';

type ById<T> = T extends Node | Instance
  ? string
  : T extends Map<infer Key, infer Value>
    ? [ById<Key>, ById<Value>][]
    : T extends object
      ? { [Field in keyof T]: ById<T[Field]> }
      : T;

type Plain<T> = { readonly [Field in keyof T]: ById<T[Field]> };

/** What the names in a verdict stand for, all from one look. */
interface Named {
  readonly instances: Instance[];
  readonly allNodes: Plain<Node>[];
}

/** The names in a paused finding stand for what is in its `lastSeen`. */
export type PlainFinding = Plain<Finding> & { readonly lastSeen?: Named };

type Summary = Omit<LinkedVerdict, 'instances' | 'findings'>;

/** It is never changed, and survives JSON and a thread boundary as it is. */
export interface Verdict extends Plain<Summary>, Named {
  readonly findings: PlainFinding[];
}

/** Where a type has links. The compiler refuses a table that leaves one out. */
type LinksIn<T> = {
  [Field in keyof T as T[Field] extends ById<T[Field]> ? never : Field]-?: LinkOf<NonNullable<T[Field]>>;
};
type LinkOf<T> = T extends readonly (infer Item)[]
  ? LinkOf<Item>
  : T extends Node
    ? 'node'
    : T extends Instance
      ? 'instance'
      : T extends Map<Node, Node[]>
        ? 'tree'
        : LinksIn<T>;

const NODE: LinksIn<Node> = {
  instance: 'instance',
  wait: {
    on: 'node',
    queue: { holders: 'node', ahead: 'node' },
    later: 'node',
    perhaps: 'node',
    enough: 'node',
  },
  owner: 'node',
  caller: 'node',
  sender: 'node',
  pooled: { pooler: 'instance' },
  obstacles: 'node',
  passingHolders: 'node',
};

/** Nearly every node of a large cluster has none of these links, and is copied much more quickly without the table. */
type UsualNode = Omit<Node, 'caller' | 'sender' | 'pooled' | 'obstacles' | 'passingHolders' | 'wait'> & {
  wait: Omit<Wait, 'queue' | 'later' | 'perhaps' | 'enough'> | null;
};

const isUsual = ({ caller, sender, pooled, obstacles, passingHolders, wait }: Node): boolean =>
  !(caller ?? sender ?? pooled ?? obstacles ?? passingHolders) &&
  !(wait?.queue ?? wait?.later ?? wait?.perhaps ?? wait?.enough);

const FINDING: LinksIn<Finding> = {
  roots: 'node',
  blocked: 'node',
  cycle: 'node',
  suspects: 'node',
  behind: 'tree',
  remedies: { steps: { target: 'node' } },
  queue: { holders: 'node' },
};

const SUMMARY: LinksIn<Summary> = {
  nodes: 'node',
  background: 'node',
  notices: { nodes: 'node' },
  queries: { coordinator: 'node', processes: 'node' },
};

type LinkKind = 'node' | 'instance' | 'tree';
type Links = { [field: string]: LinkKind | Links };
type Converters = Record<LinkKind, (link: never) => unknown>;

/** Makes a function that replaces each link in a copy. What else is in the copy is shared with the original. */
function converterOf<Result>(links: Links, converters: Converters): (copy: object) => Result {
  const steps = Object.entries(links).map(([field, link]) => {
    const inner = typeof link === 'string' ? undefined : converterOf<object>(link, converters);
    const one = inner
      ? (item: object): object => inner({ ...item })
      : (converters[link as LinkKind] as (item: object) => object);
    return { field, one, mayBeList: link !== 'tree' };
  });
  return (copy) => {
    const fields = copy as Record<string, object | null | undefined>;
    for (let index = 0, step; (step = steps[index++]);) {
      const value = fields[step.field];
      if (value === undefined || value === null) continue;
      fields[step.field] = step.mayBeList && Array.isArray(value) ? value.map(step.one) : step.one(value);
    }
    return copy as Result;
  };
}

const convert = <Result>(copy: object, links: Links, converters: Converters): Result =>
  converterOf<Result>(links, converters)(copy);

/** Gives names to what `write` converts, and returns all that those names lead to. `processes` are all of one look's. */
function naming<T>(write: (toName: Converters) => T, processes?: Node[]): [T, Named] {
  const [nodes, instances] = [new Set<Node>(), new Set<Instance>()];
  const node = (one: Node): string => {
    if (!processes || !one.backend) nodes.add(one);
    return one.id;
  };
  const toName = {
    node,
    instance: (one: Instance) => (processes ?? instances.add(one), one.server),
    tree: (tree: Map<Node, Node[]>) => [...tree].map(([parent, below]) => [node(parent), below.map(node)]),
  };
  const written = write(toName);
  const convertNode = converterOf<Plain<Node>>(NODE, toName);
  // The processes of a slice share their list of targets.
  const lists = new Map<readonly Node[], string[]>();
  const names = (list: readonly Node[]): string[] => list.map(node);
  const plainUsual = (one: UsualNode): Plain<Node> => ({
    ...one,
    instance: toName.instance(one.instance),
    owner: one.owner && node(one.owner),
    wait: one.wait && { ...one.wait, on: remember(lists, one.wait.on, names) },
  });
  const plainNode = (one: Node): Plain<Node> => (isUsual(one) ? plainUsual(one) : convertNode({ ...one }));
  const allNodes = (processes ?? []).map(plainNode);
  // The set grows while it is read.
  nodes.forEach((one) => allNodes.push(plainNode(one)));
  return [written, { allNodes, instances: [...instances] }];
}

function following({ allNodes, instances }: Named): Converters {
  const nodes = new Map<string, object>();
  for (const one of allNodes) nodes.set(one.id, { ...one });
  const servers = new Map(instances.map((one) => [one.server, one]));
  const node = (id: string): unknown => nodes.get(id);
  const follow = {
    node,
    instance: (server: string) => servers.get(server),
    tree: (tree: PlainFinding['behind']) =>
      new Map(tree.map(([parent, below]) => [node(parent), below.map(node)])),
  };
  nodes.forEach(converterOf(NODE, follow));
  return follow;
}

export function plain({ instances, findings, ...summary }: LinkedVerdict): Verdict {
  const findingWith = (toName: Converters, finding: Finding): PlainFinding =>
    convert({ ...finding }, FINDING, toName);
  const paused = (finding: Finding): PlainFinding => {
    const [written, lastSeen] = naming((toName) => findingWith(toName, finding));
    return { ...written, lastSeen };
  };
  const processes = summary.background.concat(summary.nodes.filter(isProcess));
  const [written, { allNodes }] = naming(
    (toName) => ({
      ...convert<Plain<Summary>>(summary, SUMMARY, toName),
      findings: findings.map((finding) => (finding.paused ? paused(finding) : findingWith(toName, finding))),
    }),
    processes,
  );
  return { ...written, instances, allNodes };
}

/** One verdict always gives the same view, so nodes can be compared by identity. */
export const linked = onceFor(({ allNodes, instances, findings, ...summary }: Verdict): LinkedVerdict => {
  const follow = following({ allNodes, instances });
  return {
    ...convert<Summary>(summary, SUMMARY, follow),
    instances,
    findings: findings.map(({ lastSeen, ...finding }) =>
      convert(finding, FINDING, lastSeen ? following(lastSeen) : follow),
    ),
  };
});
