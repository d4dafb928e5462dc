import { rulesOf } from '../engines/engines.js';
import { CrowdMemory } from './crowds.js';
import type { Notice, NoticeContext, RememberingCheck } from './notice.js';

export class CommonWait implements RememberingCheck {
  private readonly crowds = new CrowdMemory();

  get isInDoubt(): boolean {
    return this.crowds.isInDoubt;
  }

  next({ sessions }: NoticeContext): Notice[] {
    return this.crowds.next(sessions).map(({ event, nodes, active }) => {
      const { meaning, advice } = rulesOf(nodes[0].instance).words.crowdIn(event) ?? {};
      return {
        kind: 'common-wait',
        nodes,
        summary: `${nodes.length} of ${active} active sessions wait on ${event}${meaning ? `: ${meaning}` : ''}.`,
        advice: advice ?? `Look ${event} up in the manual of the server or of the extension that reports it.`,
      };
    });
  }
}
