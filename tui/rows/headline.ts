import { rulesOf } from '../../collector/engines/engines.js';
import { namedServerOf } from '../../collector/graph/node.js';
import { count } from '../../collector/text/words.js';
import { namedServers, type Status, type LinkedVerdict } from '../../collector/verdict/verdict.js';
import { span, type Line, type Tone } from './text.js';

const TONES: Record<Status, Tone> = {
  deadlock: 'bad-badge',
  orphaned: 'bad-badge',
  stuck: 'bad-badge',
  'no-connection': 'bad-badge',
  contended: 'bad-badge',
  failing: 'bad-badge',
  notice: 'warn-badge',
  waiting: 'warn-badge',
  unsure: 'warn-badge',
  looking: 'warn-badge',
  ok: 'good-badge',
};

export const headline = ({ status, headline: sentence, isCalm }: LinkedVerdict): Line => [
  span(` ${status.replace('-', ' ').toUpperCase()} `, isCalm ? 'good-badge' : TONES[status]),
  span(` ${sentence}`, 'strong'),
];

export function serversOf(verdict: LinkedVerdict): string {
  return namedServers(verdict)
    .map((instance) => {
      const { server, engine } = instance;
      const parts = verdict.instances.filter(
        (other) => other !== instance && namedServerOf(other) === server,
      ).length;
      // A log may name neither its server nor its version.
      return [
        server,
        engine?.version !== server && engine?.version,
        parts > 0 && count(parts, rulesOf(instance).partNoun),
      ]
        .filter(Boolean)
        .join(' · ');
    })
    .join(', ');
}
