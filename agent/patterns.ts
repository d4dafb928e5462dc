/** The first `Count` are there. Later ones may not be. */
type Texts<Count extends number, Known extends string[] = []> = Known['length'] extends Count
  ? [...Known, ...(string | undefined)[]]
  : Texts<Count, [...Known, string]>;

export function hasAtLeast<Count extends number>(
  count: Count,
  texts: (string | undefined)[],
): texts is (string | undefined)[] & Texts<Count> {
  const missing = texts.indexOf(undefined);
  return (missing < 0 ? texts.length : missing) >= count;
}

/** The groups of a match, of which the first `count` are not optional. */
export function groupsOf<Count extends number>(
  count: Count,
  pattern: RegExp,
  text: string,
): Texts<Count> | undefined {
  const groups = pattern.exec(text)?.slice(1);
  return groups && hasAtLeast<Count>(count, groups) ? groups : undefined;
}

export function* groupsOfEach<Count extends number>(
  count: Count,
  pattern: RegExp,
  text: string,
): Generator<Texts<Count>> {
  for (const [, ...groups] of text.matchAll(pattern)) if (hasAtLeast<Count>(count, groups)) yield groups;
}
