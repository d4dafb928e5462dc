import type { SignalRights } from '../../agent/agent.js';
import { groupBy } from '../../agent/collections.js';
import type { Engine, Instance } from '../../agent/observation/types.js';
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

const signalLines = ({ heading, rights }: SignalRights): string[] => [
  `  ${heading}`,
  ...rights.map(({ whom, fix }) => (fix ? `  no      ${whom}: ${fix}` : `  yes     ${whom}`)),
];

function abilityLine(ability: Ability, members: Instance[]): string {
  const able = members.filter((member) => hasAbility(member, ability)).length;
  if (able === 0) return `  no      ${ability.name}`;
  if (able === members.length) return `  yes     ${ability.name}`;
  return `  partly  ${ability.name} (${able} of ${members.length} instances)`;
}

/** What can be seen of each server, what cannot, and the fix for each. */
export function doctorReport(
  { instances, blindSpots }: LinkedVerdict,
  signalling: (SignalRights & { server: string })[] = [],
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
