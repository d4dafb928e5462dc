import { namedServers, type Verdict } from '../collector/verdict/judge.js';
import { count } from '../collector/text/words.js';
import { span, type Line, type Tone } from './text.js';

/** The verdict in one sentence. It never sounds all clear while something may be hidden. */
export function headline(verdict: Verdict): Line {
  const { findings, blindSpots, waiting, instances } = verdict;
  const say = (badge: string, tone: Tone, text: string): Line => [
    span(` ${badge} `, tone),
    span(` ${text}`, 'strong'),
  ];
  const [worst] = findings;
  if (worst) {
    const more = findings.length > 1 ? ` (${count(findings.length - 1, 'more finding')})` : '';
    const badge =
      worst.kind === 'deadlock'
        ? 'DEADLOCK'
        : !worst.stuck
          ? 'WAITING'
          : worst.kind === 'orphaned'
            ? 'ORPHANED'
            : 'STUCK';
    return say(badge, badge === 'WAITING' ? 'warn-badge' : 'bad-badge', worst.summary + more);
  }
  const serious = blindSpots.filter(({ minor }) => !minor);
  if (instances.every(({ failure }) => failure))
    return say('NO CONNECTION', 'bad-badge', serious[0]?.what ?? '');
  if (!verdict.confirmed) return say('LOOKING', 'warn-badge', 'A verdict needs a second look.');
  if (serious.length > 0)
    return say(
      'UNSURE',
      'warn-badge',
      `No lasting wait in what can be seen, but see the ${count(serious.length, 'blind spot')}.`,
    );
  const brief =
    waiting > 0
      ? ` ${count(waiting, 'process')} ${waiting > 1 ? 'wait' : 'waits'}, for work that is moving.`
      : '';
  return say('OK', 'good-badge', `Nothing is stuck.${brief}`);
}

export function serversOf(verdict: Verdict): string {
  return namedServers(verdict)
    .map(({ server, engine }) => {
      const segments = verdict.instances.filter(
        (other) => other.cluster === server && other.server !== server,
      ).length;
      return [server, engine?.version, segments > 0 && count(segments, 'segment')]
        .filter(Boolean)
        .join(' · ');
    })
    .join(', ');
}
