import { z } from 'zod';
import type { SignalAction } from '../../agent/agent.js';
import { InputError, messageOf } from '../../agent/errors.js';
import type { Backend } from '../../agent/observation/types.js';
import { millisIn } from '../text/durations.js';

const FIELDS = ['application', 'user', 'database', 'state'] as const;
/** Those that an observation can have. */
const STATES = [
  'active',
  'idle',
  'idle in transaction',
  'idle in transaction (aborted)',
  'fastpath function call',
  'disabled',
];

export interface GuardRule {
  /** Its place in the file, from 1. */
  number: number;
  action: SignalAction;
  patterns: Partial<Record<(typeof FIELDS)[number], RegExp>>;
  blocking: number;
  forMillis: number;
}

const patternOf = (name: string): RegExp =>
  new RegExp(`^${name.replace(/[\\^$.+?()[\]{}|]/g, '\\$&').replace(/\*+/g, '.*')}$`, 's');

// A name that can never match would leave the guard idle without a word.
const text = z
  .string('must be a name in quotes')
  .min(1, 'must not be empty')
  .refine((value) => value === value.trim(), 'must not start or end with a space');
const name = text.transform(patternOf);
const DURATION = 'must be a duration in quotes, such as "500ms", "2s" or "1m"';
const SESSIONS = 'must be a whole number of sessions, at least 1 and without quotes';

const fields = {
  action: z.enum(['cancel', 'terminate'], 'must be "cancel" or "terminate"'),
  application: text
    .regex(/^[ -~]*$/, 'must be in ASCII, which is all that the server keeps; use * for the rest')
    .transform(patternOf)
    .optional(),
  user: name.optional(),
  database: name.optional(),
  state: name
    .refine(
      (pattern) => STATES.some((state) => pattern.test(state)),
      `must match one of: ${STATES.join(', ')}`,
    )
    .optional(),
  blocking: z.int(SESSIONS).min(1, SESSIONS).default(1),
  for: z.string(DURATION).transform(millisIn).pipe(z.number(DURATION)).prefault('5s'),
};
const ruleSchema = z.strictObject(fields, {
  error: (issue) =>
    issue.code === 'unrecognized_keys'
      ? `unknown key ${JSON.stringify(issue.keys[0])}; the keys are ${Object.keys(fields).join(', ')}`
      : 'it must be an object, in { }',
});

export function parseRules(json: string): GuardRule[] {
  let list: unknown;
  try {
    list = JSON.parse(json);
  } catch (error) {
    throw new InputError(`this is not JSON: ${messageOf(error)}`);
  }
  if (!Array.isArray(list) || list.length === 0)
    throw new InputError('it must be a list of one or more rules, in [ ]');
  const rules = list.map((value, index) => ruleOf(value, index + 1));
  refuseRepeatedKeys(json);
  return rules;
}

function ruleOf(value: unknown, number: number): GuardRule {
  const { data, error } = ruleSchema.safeParse(value);
  if (error) {
    // A misspelt key explains the one that is missing.
    const { path, message } =
      error.issues.find(({ code }) => code === 'unrecognized_keys') ?? error.issues[0]!;
    throw new InputError(`rule ${number}: ${[...path, message].join(' ')}`);
  }
  const { action, blocking, for: forMillis, ...patterns } = data;
  if (!patterns.application && !patterns.user)
    throw new InputError(`rule ${number}: it must name an application or a user`);
  if (
    action === 'cancel' &&
    !STATES.some((state) => !state.startsWith('idle') && (patterns.state?.test(state) ?? true))
  )
    throw new InputError(`rule ${number}: a cancel does nothing to an idle session; use "terminate"`);
  // Any state at all need not last.
  if (STATES.every((state) => patterns.state?.test(state))) delete patterns.state;
  return { number, action, patterns, blocking, forMillis };
}

/** JSON.parse keeps the last of them, which would make two rules that ran together into a third. The rules are flat by now. */
function refuseRepeatedKeys(json: string): void {
  let [number, keys] = [0, new Set<string>()];
  for (const [token, key, colon] of json.matchAll(/\{|("(?:[^"\\]|\\.)*")(\s*:)?/g)) {
    if (token === '{') [number, keys] = [number + 1, new Set()];
    if (!colon) continue;
    if (keys.has(key!)) throw new InputError(`rule ${number}: ${key} is given twice`);
    keys.add(key!);
  }
}

/** A field that the role may not see matches nothing. */
export const namesSession = ({ patterns }: GuardRule, backend: Backend): boolean =>
  FIELDS.every((field) => {
    const [pattern, value] = [patterns[field], backend[field]];
    return !pattern || (value !== null && pattern.test(value));
  });
