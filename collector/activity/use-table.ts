import { OTHERS, type Use } from './use.js';

export type Amounts = Map<Use, number>;
type TextField = Exclude<keyof Use, 'kind'>;

export function addTo<K>(amounts: Map<K, number>, key: K, amount: number): void {
  amounts.set(key, (amounts.get(key) ?? 0) + amount);
}

/** What small uses give up when there are too many, step by step. The root is kept longest, and the kind always. */
const BLURS: ((use: Use) => Use)[] = [
  (use) => ({ ...use, statement: OTHERS }),
  (use) => ({ ...use, object: use.object && OTHERS, application: OTHERS, rootStatement: null }),
  (use) => ({ ...use, root: use.root && OTHERS }),
  (use) => ({ ...use, wait: OTHERS }),
];

/** Keeps one object for equal uses, and one copy of each text, so that amounts can be kept by identity. */
export class UseTable {
  private readonly texts = new Map<string | null, { id: number; text: string | null }>();
  private readonly uses = new Map<string, Use>();

  get size(): number {
    return this.uses.size;
  }

  /** The kept use that equals this one. If there is none, this one is kept. */
  intern(use: Use): Use {
    const key = `${use.kind} ${this.idOf(use, 'wait')} ${this.idOf(use, 'statement')} ${this.idOf(use, 'application')} ${this.idOf(use, 'object')} ${this.idOf(use, 'root')} ${this.idOf(use, 'rootStatement')}`;
    const known = this.uses.get(key);
    if (!known) this.uses.set(key, use);
    return known ?? use;
  }

  /** Forgets all but these. */
  keepOnly(uses: Iterable<Use>): void {
    this.texts.clear();
    this.uses.clear();
    for (const use of uses) this.intern(use);
  }

  /** What to put in the place of the smallest of these, so that no more than `limit` are left. */
  replacements(amounts: Amounts, limit: number): Map<Use, Use> {
    if (amounts.size <= limit) return new Map();
    const small = [...amounts]
      .sort((a, b) => b[1] - a[1])
      .slice(limit / 2)
      .map(([use]) => use);
    let blurred = small;
    for (const blur of BLURS) {
      blurred = blurred.map((use) => this.intern(blur(use)));
      if (new Set(blurred).size <= limit / 2) break;
    }
    return new Map(small.map((use, index) => [use, blurred[index]!]));
  }

  private idOf(use: Record<TextField, string | null>, field: TextField): number {
    let kept = this.texts.get(use[field]);
    if (!kept) this.texts.set(use[field], (kept = { id: this.texts.size, text: use[field] }));
    use[field] = kept.text;
    return kept.id;
  }
}

/** Session-milliseconds by use, for no more than twice `most` uses. */
export class UseTotals {
  amounts: Amounts = new Map();
  private readonly table = new UseTable();

  constructor(private readonly most: number) {}

  add(use: Use, millis: number): void {
    addTo(this.amounts, this.table.intern(use), millis);
    if (this.table.size <= 2 * this.most) return;
    this.amounts = replaced(this.amounts, this.table.replacements(this.amounts, this.most));
    this.table.keepOnly(this.amounts.keys());
  }
}

export function replaced(amounts: Amounts, replacements: Map<Use, Use>): Amounts {
  if (replacements.size === 0) return amounts;
  const result: Amounts = new Map();
  for (const [use, amount] of amounts) addTo(result, replacements.get(use) ?? use, amount);
  return result;
}
