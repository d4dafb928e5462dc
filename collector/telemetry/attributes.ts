import { lockObjectOf } from '../../agent/engines/postgresql/sql/lock-object.js';
import type { Instance, Lock } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { evidenceOf, predicateOf } from '../graph/describe.js';
import type { Node, Waiting } from '../graph/node.js';
import type { Finding } from '../verdict/verdict.js';
import type { Attributes } from './spans.js';

/** A batch must stay under the 4 MB that a gRPC receiver takes by default. */
const MAX_QUERY_LENGTH = 4096;

export function serverAttributes({ server, host }: Pick<Instance, 'server' | 'host'>): Attributes {
  return { 'server.address': host, 'server.port': Number(/:(\d+)$/.exec(server)?.[1]) || undefined };
}

/** The names under `postgresql.` are those of the Collector's PostgreSQL receiver. */
export function placeAttributes({ instance, backend, prepared }: Node): Attributes {
  const { id, system, attributes: engine } = rulesOf(instance).names;
  return {
    'db.system.name': system,
    'db.namespace': backend?.database ?? prepared?.database ?? undefined,
    ...serverAttributes(instance),
    [`${engine}.${id}`]: backend?.pid,
    'waitgraph.segment': instance.segment ?? undefined,
    'waitgraph.slice': backend?.executor?.slice ?? undefined,
  };
}

export function nodeAttributes(node: Node, query: string | undefined, finding: Finding): Attributes {
  const { backend, prepared, wait } = node;
  const engine = rulesOf(node.instance).names.attributes;
  const [, address, port] = /^\[?(.+?)\]?:(\d+)$/.exec(backend?.client ?? '') ?? [];
  return {
    ...placeAttributes(node),
    'db.query.text': query?.slice(0, MAX_QUERY_LENGTH),
    'user.name': backend?.user ?? prepared?.owner ?? undefined,
    'network.peer.address': address,
    'network.peer.port': Number(port) || undefined,
    [`${engine}.application_name`]: backend?.application ?? undefined,
    [`${engine}.state`]: backend?.state ?? undefined,
    'waitgraph.node.kind': node.kind,
    'waitgraph.node.state': wait ? undefined : predicateOf(node),
    'waitgraph.session': backend?.session ?? undefined,
    'waitgraph.prepared.gid': prepared?.gid,
    'waitgraph.held': backend?.hold?.state,
    'waitgraph.finding.kind': finding.kind,
    'waitgraph.finding.summary': finding.summary,
    'waitgraph.finding.stuck': finding.stuck,
  };
}

export function waitAttributes(node: Waiting, lock: Lock | undefined, blockers: Node[]): Attributes {
  const { wait, backend, instance } = node;
  const engine = rulesOf(instance).names.attributes;
  const pids = blockers.flatMap((other) => (other.instance === instance ? (other.backend?.pid ?? 0) : []));
  return {
    ...placeAttributes(node),
    [`${engine}.wait_event_type`]: backend?.waitEvent?.type,
    [`${engine}.wait_event`]: backend?.waitEvent?.name,
    ...(lock && {
      // As pg_blocking_pids prints them, with 0 for a prepared transaction.
      [`${engine}.blocking.pids`]: `{${pids.join()}}`,
      [`${engine}.blocking.lock.mode`]: lock.mode,
      [`${engine}.blocking.lock.type`]: lock.type,
      [`${engine}.blocking.lock.relation`]:
        lock.type === 'relation' ? (lockObjectOf(lock).relation?.name ?? lock.object) : undefined,
    }),
    'waitgraph.wait.kind': wait.kind,
    'waitgraph.wait.for': wait.what,
    'waitgraph.wait.detail': wait.detail,
    'waitgraph.wait.needs': wait.needs,
    'waitgraph.wait.evidence': evidenceOf(node),
    'waitgraph.wait.candidates': wait.candidates,
  };
}

export const holdAttributes = (lock: Pick<Lock, 'mode' | 'type' | 'object'>): Attributes => ({
  'waitgraph.lock.mode': lock.mode,
  'waitgraph.lock.type': lock.type,
  'waitgraph.lock.object': lock.object,
});
