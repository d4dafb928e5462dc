import type { SignalAction } from '../../agent/agent.js';
import { hostPidOf, shellPlaceOf } from '../../agent/observation/types.js';
import type { Remedy } from '../advice/remedies.js';
import { lossOf, maySignal, preconditionFor, whyCancelFails, type Step } from '../advice/steps.js';
import { mayHaveWritten } from '../engines/locks.js';
import { predicateOf } from '../graph/describe.js';
import { isProcess, ownerOf, type Node } from '../graph/node.js';
import { listOf } from '../text/words.js';
import { isBlocking, worstOf, type LinkedVerdict } from './verdict.js';

export type Intervention = SignalAction | 'release';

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
export function assess(verdict: LinkedVerdict, node: Node, action: Intervention): Assessment | string {
  if (action === 'release')
    return { action, target: node, blocksOthers: false, consequences: [`It ${predicateOf(node)}.`] };
  const target = ownerOf(node);
  if (!isProcess(target) || !maySignal(target))
    return `waitgraph does not signal a ${target.backend?.type} process.`;
  const doubt = action === 'cancel' ? whyCancelFails(target) : null;
  const consequences = [doubt ? `Note that ${doubt}.` : `It loses ${lossOf([{ action, target }])}.`];
  if (target.obstacles)
    consequences.push(
      `It will not react while it waits for ${listOf(target.obstacles.map(({ label }) => label))}.`,
    );
  const resume = target.backend.hold
    ? 'it is released'
    : `kill -CONT ${hostPidOf(target.backend)}${shellPlaceOf(target.instance.postmaster?.container)}`;
  if (target.activity === 'stopped') consequences.push(`It is stopped, and will not react before ${resume}.`);
  return { action, target, blocksOthers: isBlocking(verdict, target), consequences };
}

type RunnableStep = Step & { action: Intervention };

/** A remedy that waitgraph can run itself, as it was on the screen. */
export interface Fix {
  remedy: Remedy;
  steps: RunnableStep[];
}

const isRunnable = (step: Step): step is RunnableStep =>
  step.action === 'cancel' || step.action === 'terminate' || step.action === 'release';

/** The fix in the headline, or a sentence that says why waitgraph will not run it. Half of a remedy is never run. */
export function headlineFix(verdict: LinkedVerdict): Fix | string {
  const remedy = worstOf(verdict)?.remedies[0];
  if (!remedy) return 'There is no fix to apply.';
  const { steps } = remedy;
  if (steps.length === 0) return 'This fix is advice, which waitgraph cannot run.';
  return steps.every(isRunnable)
    ? { remedy, steps }
    : 'waitgraph cannot run this fix. Run its command yourself, from the Waits view.';
}

/** Equal while the steps would do the same to the same work. */
const identityOf = (steps: Step[]): string =>
  steps
    .map((step) => {
      const { target, scope } = step;
      const what =
        step.action === 'release'
          ? target.backend?.hold?.id
          : isProcess(target) && `${preconditionFor(target, scope)} ${mayHaveWritten(target)}`;
      return `${step.action} ${target.id} ${what}`;
    })
    .sort()
    .join('\n');

/** Why a fix that was chosen from an earlier verdict must not run now, or null if it is still a finding's first. */
export function whyOutdated({ steps }: Fix, { findings }: LinkedVerdict): string | null {
  const identity = identityOf(steps);
  if (findings.some(({ remedies: [first] }) => first && identityOf(first.steps) === identity)) return null;
  return findings.length > 0 ? 'the fix has changed since you were asked' : 'nobody is blocked now';
}
