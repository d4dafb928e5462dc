import { groupBy } from '../../agent/collections.js';
import type { Engine, Instance } from '../../agent/observation/types.js';
import type { SignalAnswer } from '../../agent/engines/postgresql/sql/signal-rights.js';
import type { Ability, EngineRules } from '../../collector/engines/engine-rules.js';
import { rulesOf } from '../../collector/engines/engines.js';
import { namedServerOf } from '../../collector/graph/node.js';
import { count } from '../../collector/text/words.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import { blindSpotRows } from '../rows/rows.js';
import { plainText } from '../rows/text.js';
import { sectionsAsText } from './columns.js';

/** What needs no process needs the server's views, which its titles cannot replace. */
function hasAbility({ source, blindSpots }: Instance, { needs }: Ability): boolean {
  const isSeen = needs.includes('processes')
    ? source !== 'none'
    : source === 'sql' || source === 'coordinator';
  return isSeen && !blindSpots.some(({ lacks }) => lacks && needs.includes(lacks));
}

function supportLines(rules: EngineRules, engine: Engine): string[] {
  const newest = rules.newestKnownBefore(engine);
  if (newest)
    return [
      `  ${engine.version} is newer than waitgraph knows (${newest}), so it may miss or misread waits. Upgrade waitgraph.`,
    ];
  return rules.isTested(engine)
    ? []
    : ['  Support for this engine is untested: it was written against the source and has never been run.'];
}

function signalLines(answer: SignalAnswer): string[] {
  if ('failure' in answer)
    return [`  Whom this role may cancel and terminate is not known: ${answer.failure}`];
  const { role, revoked, superuser, others, autovacuum, grants } = answer.rights;
  const execute = `GRANT EXECUTE ON FUNCTION ${revoked.join(' and ')}`;
  if (revoked.length > 1) return [`  Role ${role} may cancel and terminate nothing; it needs ${execute}.`];
  const verbs =
    revoked.length === 0 ? 'cancel and terminate' : revoked[0]!.includes('cancel') ? 'terminate' : 'cancel';
  const line = (may: boolean, whom: string, grant?: string): string =>
    may
      ? `  yes     ${whom}`
      : `  no      ${whom}: ${grant ? `GRANT ${grant} TO ${role}` : 'connect as a superuser'}`;
  return [
    `  Role ${role} may ${verbs}${revoked.length > 0 ? ` (for both it needs ${execute})` : ''}:`,
    line(
      true,
      grants.others ? 'its own sessions, and those of ordinary roles that it inherits' : 'its own sessions',
    ),
    line(others, "other ordinary roles' sessions", grants.others),
    line(superuser, "superusers' sessions"),
    line(autovacuum, 'autovacuum workers', grants.autovacuum),
  ];
}

function abilityLine(ability: Ability, members: Instance[]): string {
  const able = members.filter((member) => hasAbility(member, ability)).length;
  if (able === 0) return `  no      ${ability.name}`;
  if (able === members.length) return `  yes     ${ability.name}`;
  return `  partly  ${ability.name} (${able} of ${members.length} instances)`;
}

/** What can be seen of each server, what cannot, and the fix for each. */
export function doctorReport(
  { instances, blindSpots }: LinkedVerdict,
  signalling: SignalAnswer[] = [],
): string {
  const servers = [...groupBy(instances, namedServerOf)].map(([server, members]) => {
    const [{ engine }, rules] = [members[0], rulesOf(members[0])];
    const parts = members.length > 1 && count(members.length - 1, rules.partNoun);
    return [
      [server, engine?.version, parts].filter(Boolean).join(', '),
      ...rules.abilities.map((ability) => abilityLine(ability, members)),
      ...signalling.filter((answer) => answer.server === server).flatMap(signalLines),
      ...(engine ? supportLines(rules, engine) : []),
    ];
  });
  const spots = blindSpotRows(blindSpots).map(({ line }) => plainText(line));
  return sectionsAsText([...servers, spots.length > 0 ? spots : ['No blind spots.']]);
}
