import type { WaitEvent } from '../../agent/observation/schema.js';

/** Wait events, and what a rule knows of each. */
export class EventTable<T = true> {
  readonly byName: Map<string, T>;
  readonly byType: Map<string, T>;

  /** Several names in one key share an entry. A type covers every event that is not listed by name. */
  constructor(names: Record<string, T>, types: Record<string, T> = {}) {
    // PostgreSQL 17 changed the capitals of many names.
    this.byName = new Map(
      Object.entries(names).flatMap(([keys, entry]) =>
        keys.split(' ').map((name) => [name.toLowerCase(), entry]),
      ),
    );
    this.byType = new Map(Object.entries(types));
  }

  of(event: WaitEvent | null): T | undefined {
    if (!event) return undefined;
    // A lock may have the name of an event of another type.
    const named = event.type.endsWith('Lock') ? undefined : this.byName.get(event.name.toLowerCase());
    return named ?? this.byType.get(event.type);
  }
}

export const eventsNamed = (names: string): EventTable => new EventTable({ [names]: true });
