/** Turns what the user named into the numbers that a host is asked to probe for. */
import { coordinatesSessions, driverOf, DRIVERS } from '../../agent/engines/postgresql/family/drivers.js';
import { InputError } from '../../agent/errors.js';
import { OWN_APPLICATION, type Engine, type Instance } from '../../agent/observation/types.js';
import { RELATION_TYPES } from '../../agent/probes/lock-manager.js';
import { hex } from '../../agent/probes/probed-lock.js';
import type { Profile } from '../../agent/probes/profile.js';
import { profileOf } from '../../agent/probes/profiles.js';
import type {
  Filter,
  ObjectFilter,
  ProbeRequest,
  WantedInstance,
} from '../../agent/probes/request-schema.js';
import { HOLD_APPLICATION } from '../../agent/probes/server-facts.js';
import type { Catalog } from '../../agent/engines/postgresql/sql/catalog.js';
import { advisoryKey, relationKey, rowOfTag } from '../../agent/engines/postgresql/sql/locktag.js';

/** Named as the command's options are. Any entry of a list may match. */
export interface Selection {
  relation?: string[];
  advisory?: bigint[][];
  type?: string[];
  mode?: string[];
  pid?: number[];
  session?: number[];
  application?: string[];
  slice?: number[];
  segment?: number[];
  profile?: Profile;
}

export interface ResolvedSelection extends ProbeRequest {
  /** The objects that were named, by key. */
  names: Record<string, string>;
  /** Absent for a bare process. */
  family?: Engine['family'];
}

/** `access-exclusive`, `ACCESS EXCLUSIVE` and `AccessExclusiveLock` are one name. */
const normalised = (name: string): string => name.toLowerCase().replace(/[\s_-]|(?<=.)(lock|mode)$/g, '');

export function entryOf(table: Record<string, number> = {}, name: string, option: string): [string, number] {
  const entry = Object.entries(table).find(
    ([known, number]) => normalised(known) === normalised(name) || String(number) === name,
  );
  if (entry) return entry;
  const known = Object.keys(table).join(', ');
  throw new InputError(`${option} ${name} is not known here${known && `; use one of ${known}`}`);
}

function kindsOf({ types, modes, keys }: Profile, { type, mode }: Selection): Filter {
  const numberOf = (table: Profile['types'], name: string, option: string): number =>
    keys !== 'locktag' && /^\d{1,9}$/.test(name) ? Number(name) : entryOf(table, name, option)[1];
  return {
    types: type?.map((name) => numberOf(types, name, '--type')),
    modes: mode?.map((name) => numberOf(modes, name, '--mode')),
  };
}

function checkStoppable(application: string | null): void {
  if (application === OWN_APPLICATION || application === HOLD_APPLICATION)
    throw new InputError("waitgraph's own connections are never stopped");
}

export function resolveForProcess(pid: number, selection: Selection): ResolvedSelection {
  const { profile } = selection;
  if (!profile) throw new InputError('--process needs a --profile');
  for (const option of ['relation', 'advisory', 'pid', 'session', 'application', 'slice', 'segment'] as const)
    if (selection[option]) throw new InputError(`--${option} needs a server, not --process`);
  return { subject: { process: pid }, profile, filter: kindsOf(profile, selection), names: {} };
}

export async function resolveForServer(
  catalog: Catalog,
  selection: Selection,
  purpose: 'trace' | 'hold',
): Promise<ResolvedSelection> {
  const survey = await catalog.survey();
  const { engine, instances } = survey;
  const profile = selection.profile ?? profileOf(engine);
  for (const option of ['session', 'slice', 'segment'] as const) {
    if (!selection[option] || driverOf(engine).probes?.sessions) continue;
    const engines = DRIVERS.filter(({ probes }) => probes?.sessions).map(({ name }) => name);
    throw new InputError(`--${option} is for ${engines.join(' or ')}, and this is ${engine.version}`);
  }
  if (purpose === 'hold') selection.application?.forEach(checkStoppable);
  const { objects, names } = await objectsOf(catalog, selection, profile, survey, purpose);
  const filter: Filter = {
    objects,
    ...kindsOf(profile, selection),
    ...processesOf(instances, selection, purpose),
    applications: selection.application,
    applicationSessions: instances[0]!.backends.flatMap(({ application, session }) =>
      session !== null && selection.application?.includes(application ?? '') ? session : [],
    ),
    slices: selection.slice,
  };
  const isOfType = ({ types }: ObjectFilter): boolean => types.some((type) => filter.types?.includes(type));
  if (objects && filter.types && !objects.some(isOfType))
    throw new InputError('no lock of that --type is taken on the objects that were named');
  const subject = { instances: wantedInstances(instances, selection) };
  return { subject, profile, filter, names, family: engine.family };
}

async function objectsOf(
  catalog: Catalog,
  { relation = [], advisory = [] }: Selection,
  { name, keys, types }: Profile,
  { database, engine }: Awaited<ReturnType<Catalog['survey']>>,
  purpose: 'trace' | 'hold',
): Promise<{ objects?: ObjectFilter[]; names: ResolvedSelection['names'] }> {
  if (relation.length + advisory.length === 0) return { names: {} };
  if (keys !== 'locktag')
    throw new InputError(`the profile ${name} does not identify locks as PostgreSQL does`);
  const typeOf = (type: string): number => entryOf(types, type, 'the lock type')[1];
  const named = [
    ...(await Promise.all(relation.map((text) => catalog.relation(text, database)))).map((found) => ({
      type: 'relation',
      key: relationKey(found.database, found.oid, typeOf('relation')),
    })),
    ...advisory.map((key) => ({ type: 'advisory', key: advisoryKey(database, key, typeOf('advisory')) })),
  ].map(({ type, key }) => ({
    type,
    key: key.map(String),
    inHex: key.map(String).map(hex) as [string, string],
  }));
  const locks = await catalog.describe(named.map(({ type, inHex }) => rowOfTag(type, inHex, engine.family)));
  return {
    // A trace of a relation includes its rows, pages and extension, whose keys start as its own does.
    objects: named.map(({ type, key }) =>
      type === 'relation' && purpose === 'trace'
        ? { types: RELATION_TYPES.map(typeOf), key: key.slice(0, 1) }
        : { types: [typeOf(type)], key },
    ),
    names: Object.fromEntries(named.map(({ inHex }, index) => [inHex.join('/'), locks[index]!.object])),
  };
}

/** The pid of a coordinator backend stands for its session, and a traced leader's for its workers too. */
function processesOf(instances: Instance[], { pid, session }: Selection, purpose: 'trace' | 'hold'): Filter {
  if (!pid && !session) return {};
  const filter = { pids: [] as number[], sessions: [...(session ?? [])] };
  for (const wanted of pid ?? []) {
    const instance = instances.find(({ backends }) => backends.some((backend) => backend.pid === wanted));
    const backend = instance?.backends.find((candidate) => candidate.pid === wanted);
    if (!instance || !backend) throw new InputError(`pid ${wanted} is no backend of ${instances[0]!.server}`);
    const { type, application } = backend;
    if (purpose === 'hold' && type && !/^(client backend|parallel worker)$/.test(type))
      throw new InputError(
        `pid ${wanted} is the ${type}; only client backends, workers and executors are stopped`,
      );
    if (purpose === 'hold') checkStoppable(application);
    if (coordinatesSessions(instance) && backend.session !== null) filter.sessions.push(backend.session);
    else filter.pids.push(wanted);
  }
  return { ...filter, leaders: purpose === 'trace' ? filter.pids : [] };
}

function wantedInstances(instances: Instance[], { segment }: Selection): WantedInstance[] {
  const unknown = segment?.find((number) => !instances.some((instance) => instance.segment === number));
  if (unknown !== undefined) throw new InputError(`${instances[0]!.server} has no segment ${unknown}`);
  const isWanted = (content: number | null): boolean => segment?.includes(content!) ?? true;
  return instances
    .filter((instance) => isWanted(instance.segment) || coordinatesSessions(instance))
    .map(({ server, host, segment: content, identity }) => ({
      server,
      segment: content,
      onlyForSessions: !isWanted(content),
      startedAt: identity?.split('/')[0] ?? null,
      endpoint: { host, address: host, port: Number(server.split(':').at(-1)) },
    }));
}
