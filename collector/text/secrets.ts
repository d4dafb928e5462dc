import { maskConnectionPasswords } from '../../agent/errors.js';
import type { Backend } from '../../agent/observation/types.js';
import { maskPasswords, programsOf, RecentTexts } from './redact.js';

/** Connections and printed commands need these as they are. Every other field is masked, so a new one cannot be forgotten. */
const NAMES = new Set(['server', 'cluster', 'host', 'gid', 'fifo']);
const STATEMENTS = new Set(['query', 'statement']);

/**
 * The one place that takes secrets out. Each look passes it before it is judged, whatever engine or file it came from,
 * and so does each event of a log. So nothing that shows a verdict or a report has to mask.
 */
export class SecretMask {
  private readonly statements = new RecentTexts(maskPasswords);

  /** Changes `data`, which must be plain, and returns it. */
  apply<T extends object>(data: T): T {
    this.statements.age();
    this.masked(data, '');
    return data;
  }

  /** The items of a list go by the list's name. */
  private masked(value: unknown, name: string): unknown {
    if (typeof value === 'string') {
      if (NAMES.has(name)) return value;
      return STATEMENTS.has(name) ? this.statements.of(value) : maskConnectionPasswords(value);
    }
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) {
      for (let index = 0; index < value.length; index++) value[index] = this.masked(value[index], name);
      return value;
    }
    // The statement may have the only sign that its programs were given a secret.
    const outside = name === 'backends' && (value as Partial<Backend>).process?.outside;
    if (outside) outside.programs = programsOf(value as Backend);
    const fields = value as Record<string, unknown>;
    for (const key in fields) {
      const masked = this.masked(fields[key], key);
      if (masked !== fields[key]) fields[key] = masked;
    }
    return value;
  }
}
