import { InputError } from '../../agent/errors.js';
import { namePattern, parseRule, parseRuleList, SESSION_FIELDS } from '../text/rule-lists.js';
import type { Expectation } from './expectations.js';

const FIELDS = { ...SESSION_FIELDS, object: namePattern.optional() };

export function expectationsIn(list: unknown): Expectation[] {
  if (!Array.isArray(list)) throw new InputError('it must be a list of rules, in [ ]');
  return list.map((value, index) => {
    const rule = parseRule(FIELDS, value, index + 1);
    // It would silence every wait.
    if (!Object.values(rule).some(Boolean))
      throw new InputError(`rule ${index + 1}: it must name an application, a user, a database or an object`);
    return rule;
  });
}

export const parseExpectations = (json: string): Expectation[] => parseRuleList(json, expectationsIn);
