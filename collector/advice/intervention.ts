import type { Intervention } from '../../agent/agent.js';
import { predicateOf } from '../graph/describe.js';
import { ownerOf, type Node } from '../graph/node.js';
import { isBlocking, type Verdict } from '../verdict/verdict.js';
import { lossOf, maySignal, whyCancelFails } from './steps.js';

/** What a user should know before acting on a session of their own choice. */
export interface Assessment {
  action: Intervention;
  /** The leader or coordinator backend, as it was on the screen. */
  target: Node;
  /** If so, it is signalled only if it still does. */
  blocksOthers: boolean;
  /** Whole sentences. */
  consequences: string[];
}

/** The assessment, or a sentence that says why waitgraph will not do it. */
export function assess(verdict: Verdict, node: Node, action: Intervention): Assessment | string {
  if (action === 'release')
    return { action, target: node, blocksOthers: false, consequences: [`It ${predicateOf(node)}.`] };
  const target = ownerOf(node);
  if (!maySignal(target)) return `waitgraph does not signal a ${target.backend!.type} process.`;
  const doubt = action === 'cancel' ? whyCancelFails(target) : null;
  const consequences = [doubt ? `Note that ${doubt}.` : `It loses ${lossOf([{ action, target }])}.`];
  const resume = target.backend!.hold ? 'it is released' : `kill -CONT ${target.backend!.pid}`;
  if (target.activity === 'stopped') consequences.push(`It is stopped, and will not react before ${resume}.`);
  return { action, target, blocksOthers: isBlocking(verdict, target), consequences };
}
