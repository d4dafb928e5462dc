import { maskConnectionPasswords } from '../../agent/errors.js';
import type { Backend } from '../../agent/observation/types.js';
import { maskPasswords, programsOf, RecentTexts } from './redact.js';

/** Connections and printed commands need these as they are. Every other field is masked, so a new one cannot be forgotten. */
const NAMES = new Set(['server', 'cluster', 'host', 'gid', 'fifo']);
/** What is read from executors has only numbers and words of our own, and is most of a large cluster's look. */
const WITHOUT_TEXT = new Set(['executor', 'peerLists']);

type Fields = Record<string | number, unknown>;

/**
 * The one place that takes secrets out. Each look passes it before it is judged, whatever engine or file it came from,
 * and so does each event of a log. So nothing that shows a verdict or a report has to mask.
 */
export class SecretMask {
  private readonly statements = new RecentTexts(maskPasswords);

  /** Changes `data`, which must be plain, and returns it. */
  apply<T extends object>(data: T): T {
    this.statements.nextLook();
    this.visit(data as Fields, '');
    return data;
  }

  /** The items of a list go by the list's name. */
  private visit(data: Fields, name: string): void {
    if (Array.isArray(data)) {
      for (let index = 0; index < data.length; index++) {
        const item: unknown = data[index];
        if (typeof item === 'string') this.mask(data, index, item, name);
        else if (typeof item === 'object' && item !== null) this.visit(item as Fields, name);
      }
      return;
    }
    // The statement may have the only sign that its programs were given a secret.
    const outside = name === 'backends' && (data as Partial<Backend>).process?.outside;
    if (outside) outside.programs = programsOf(data as Backend);
    for (const key in data) {
      const value = data[key];
      if (typeof value === 'string') this.mask(data, key, value, key);
      else if (typeof value === 'object' && value !== null && !WITHOUT_TEXT.has(key))
        this.visit(value as Fields, key);
    }
  }

  private mask(owner: Fields, key: string | number, text: string, name: string): void {
    const isStatement = name === 'query' || name === 'statement';
    const masked = isStatement ? this.statements.of(text) : maskConnectionPasswords(text);
    if (masked !== text && !NAMES.has(name)) owner[key] = masked;
  }
}
