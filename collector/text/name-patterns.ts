/** `*` stands for any text. */
export const patternOf = (name: string): RegExp =>
  new RegExp(`^${name.replace(/[\\^$.+?()[\]{}|]/g, '\\$&').replace(/\*+/g, '.*')}$`, 's');

/** A field that is not known matches nothing. */
export const matchesAll = <Field extends string>(
  patterns: Partial<Record<Field, RegExp>>,
  values: Partial<Record<NoInfer<Field>, string | null>>,
): boolean =>
  (Object.keys(patterns) as Field[]).every((field) => {
    const [pattern, value] = [patterns[field], values[field]];
    return !pattern || (typeof value === 'string' && pattern.test(value));
  });
