/** The lists of rules that users write in JSON. */
import { z } from 'zod';
import { InputError, messageOf } from '../../agent/errors.js';
import { patternOf } from './name-patterns.js';

// A name that can never match would leave its rule idle without a word.
const text = z
  .string('must be a name in quotes')
  .min(1, 'must not be empty')
  .refine((value) => value === value.trim(), 'must not start or end with a space');
export const namePattern = text.transform(patternOf);

export const SESSION_FIELDS = {
  application: text
    .regex(/^[ -~]*$/, 'must be in ASCII, which is all that the server keeps; use * for the rest')
    .transform(patternOf)
    .optional(),
  user: namePattern.optional(),
  database: namePattern.optional(),
};

/** `number` is the rule's place in its list, from 1. */
export function parseRule<Fields extends z.ZodRawShape>(
  fields: Fields,
  value: unknown,
  number: number,
): z.infer<z.ZodObject<Fields>> {
  const { data, error } = z
    .strictObject(fields, {
      error: (issue) =>
        issue.code === 'unrecognized_keys'
          ? `unknown key ${JSON.stringify(issue.keys[0])}; the keys are ${Object.keys(fields).join(', ')}`
          : 'it must be an object, in { }',
    })
    .safeParse(value);
  if (!error) return data;
  // A misspelt key explains the one that is missing.
  const { path, message } = error.issues.find(({ code }) => code === 'unrecognized_keys') ?? error.issues[0]!;
  throw new InputError(`rule ${number}: ${[...path, message].join(' ')}`);
}

/** `read` refuses any rule that is not flat. */
export function parseRuleList<Rule>(json: string, read: (list: unknown) => Rule[]): Rule[] {
  let list: unknown;
  try {
    list = JSON.parse(json);
  } catch (error) {
    throw new InputError(`this is not JSON: ${messageOf(error)}`);
  }
  const rules = read(list);
  refuseRepeatedKeys(json);
  return rules;
}

/** JSON.parse keeps the last of them, which would make two rules that ran together into a third. */
function refuseRepeatedKeys(json: string): void {
  let [number, keys] = [0, new Set<string>()];
  for (const [token, key, colon] of json.matchAll(/\{|("(?:[^"\\]|\\.)*")(\s*:)?/g)) {
    if (token === '{') [number, keys] = [number + 1, new Set()];
    if (!colon) continue;
    if (keys.has(key!)) throw new InputError(`rule ${number}: ${key} is given twice`);
    keys.add(key!);
  }
}
