import fc from 'fast-check';

const ODD_VALUES = [null, true, -1, 0, 0.5, 2 ** 53, 1e308, '', '__proto__', 'x'.repeat(5000), [], [[]], {}];

/** `count` seeded copies of a JSON value, each with a few parts removed, doubled or replaced. */
export function mutatedValues(value, count, seed = 1) {
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(), fc.nat()), { minLength: 1, maxLength: 3 });
  return fc.sample(edits, { numRuns: count, seed, unbiased: true }).map((some) => {
    const root = { value: structuredClone(value) };
    for (const [where, how, other] of some) {
      const places = [[root, 'value']];
      for (const [parent, key] of places)
        if (parent[key] && typeof parent[key] === 'object')
          places.push(...Object.keys(parent[key]).map((inner) => [parent[key], inner]));
      const [parent, key] = places[where % places.length];
      const [donor, donorKey] = places[other % places.length];
      const alike = places.filter(([, name]) => name === key).map(([holder]) => holder[key]);
      const choice = how % 5;
      if (choice === 0 && Array.isArray(parent))
        parent.splice(key, 1, ...(other % 2 ? [] : [parent[key], structuredClone(parent[key])]));
      else
        parent[key] = structuredClone(
          choice === 1
            ? donor[donorKey]
            : choice === 2
              ? ODD_VALUES[other % ODD_VALUES.length]
              : alike[other % alike.length],
        );
    }
    return root.value;
  });
}

/** `count` seeded copies of some bytes, each cut short or with a few of them changed. */
export function* mutatedBytes(bytes, count, seed = 1) {
  const edits = fc.tuple(
    fc.nat(),
    fc.array(fc.tuple(fc.nat(), fc.constantFrom(0, 1, 0x7f, 0x80, 0xff, 0x27, 0x5c)), {
      minLength: 1,
      maxLength: 12,
    }),
  );
  for (const [cut, changes] of fc.sample(edits, { numRuns: count, seed, unbiased: true })) {
    const copy = Buffer.from(cut % 8 === 0 ? bytes.subarray(0, cut % bytes.length) : bytes);
    for (const [at, byte] of changes) copy[at % copy.length] = byte;
    yield copy;
  }
}
