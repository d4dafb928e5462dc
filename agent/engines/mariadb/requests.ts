/** Which metadata locks a statement asks for, as far as its text says. Views, triggers and foreign keys add others. */
import { MODE } from './lock-modes.js';
import { partsOf, qualified, unquoted } from './lock-object.js';
import { wordsOf } from './statement-text.js';

export interface Request {
  /** Undefined if the statement names nothing. */
  name: string | undefined;
  mode: string;
}

const DEFINES = /^(alter|create|drop|rename|truncate|optimize|repair)$/;
const BEFORE_NAME =
  /^(from|join|straight_join|into|update|insert|replace|tables?|truncate|view|references|like|using|to|on)$/;
const FILLER = /^(if|not|exists|ignore|low_priority|high_priority|delayed|into|table|\()$/;
const NO_NAME = /^(select|with|for|dual|set|where|values?|nowait|wait|skip|['").,].*)$/s;

export class Statement {
  private readonly words: string[];
  private readonly lower: string[];
  /** Its keywords and plain names, as one text. */
  private readonly outline: string;

  constructor(
    sql: string,
    private readonly database: string | null,
  ) {
    const words = wordsOf(sql);
    const isWrapped = /^set statement$/i.test(words.slice(0, 2).join(' '));
    this.words = isWrapped ? words.slice(words.findIndex((word) => /^for$/i.test(word)) + 1) : words;
    this.lower = this.words.map((word) => word.toLowerCase());
    this.outline = this.lower.filter((word) => !/^['"`]/.test(word)).join(' ');
  }

  get verb(): string {
    return this.lower.find((word) => word !== '(') ?? '';
  }

  /** It commits what came before it, and itself. */
  get isDefinition(): boolean {
    return DEFINES.test(this.verb) && !this.has(/^(create( or replace)?|drop) temporary /);
  }

  /** It first takes a lock that lets others go on, may work for hours, and then asks for an exclusive one. */
  get upgrades(): boolean {
    return this.has(
      /^(alter (online |ignore )*table|(create|drop)( or replace| unique| fulltext| spatial)* index|optimize) /,
    );
  }

  /** What it takes stays until the session gives it up. */
  get locksExplicitly(): boolean {
    return this.has(/^(lock|backup|handler) |^flush .*(read lock|for export)|\bget_lock \(/);
  }

  get writes(): boolean {
    return (
      /^(insert|update|delete|replace|load|call|execute|commit|xa)$/.test(this.verb) ||
      this.has(/ for update\b/)
    );
  }

  get locksRows(): boolean {
    return (this.writes && !/^(commit|xa)$/.test(this.verb)) || this.has(/ lock in share mode\b/);
  }

  /** The first is its target. */
  get tables(): Request[] {
    const found = this.lower.flatMap((word, at) =>
      this.introducesNames(word, at) ? this.namesAfter(at) : [],
    );
    const requests = found.map(({ name, end, after }, index) => ({
      name,
      mode: this.modeOf(index, after, end),
    }));
    return requests.length > 0 ? requests : [{ name: undefined, mode: this.modeOf(0, '', 0) }];
  }

  /** For a schema, a routine, a trigger or an event. */
  named(kind: string): Request {
    const at = this.lower.findIndex(
      (word) => kind.endsWith(word) || (kind === 'schema' && word === 'database'),
    );
    const isTarget = at > 0 && this.isDefinition;
    if (!isTarget && kind !== 'schema') return { name: undefined, mode: MODE.S };
    if (!isTarget)
      return { name: qualified(partsOf(this.tables[0]?.name ?? '').database) || undefined, mode: MODE.IX };
    return {
      name: this.nameAt(this.skipFillers(at + 1), kind === 'schema' ? null : this.database)?.name,
      mode: MODE.X,
    };
  }

  get backupMode(): string {
    if (this.verb === 'flush') return MODE.read1;
    if (this.has(/^backup stage start/)) return MODE.start;
    if (this.has(/^backup stage flush/)) return MODE.flush;
    if (this.has(/^backup stage block_ddl/)) return MODE.noDdl;
    if (this.has(/^backup stage/)) return MODE.noCommit;
    if (/^(commit|xa|begin|start)$/.test(this.verb)) return MODE.commit;
    return this.isDefinition || this.verb === 'lock' ? MODE.ddl : MODE.transactional;
  }

  /** Where it asks for one user lock, by a plain string. */
  get userLockName(): string | undefined {
    const calls = this.lower.flatMap((word, at) => (word === 'get_lock' ? at : []));
    const [argument = '', comma] = calls.length === 1 ? this.words.slice(calls[0]! + 2) : [];
    return comma === ',' ? /^(['"])([^'"\\]*)\1$/.exec(argument)?.[2] : undefined;
  }

  private has(pattern: RegExp): boolean {
    return pattern.test(this.outline);
  }

  private introducesNames(word: string, at: number): boolean {
    if (!BEFORE_NAME.test(word)) return false;
    if (word === 'to') return this.verb === 'rename';
    if (word === 'on')
      return (
        /^(create|drop)$/.test(this.verb) &&
        this.lower.slice(0, at).some((one) => /^(index|trigger)$/.test(one))
      );
    if (word === 'like') return this.verb === 'create';
    if (word === 'using') return this.verb === 'delete' && this.lower[at + 1] !== '(';
    if (/^(update|insert|replace|truncate)$/.test(word))
      return at === 0 && !this.lower.slice(1, this.skipFillers(1)).some((one) => /^(into|table)$/.test(one));
    return true;
  }

  private skipFillers(start: number): number {
    let at = start;
    while (FILLER.test(this.lower[at] ?? '')) at++;
    return at;
  }

  private nameAt(at: number, database: string | null): { name: string; end: number } | undefined {
    const [first, dot, second] = this.words.slice(at, at + 3);
    if (!first || NO_NAME.test(first.toLowerCase())) return undefined;
    return dot === '.' && second
      ? { name: qualified(unquoted(first), unquoted(second)), end: at + 3 }
      : { name: qualified(database, unquoted(first)), end: at + 1 };
  }

  /** A name, and those that follow it after commas. An alias or a lock's mode may stand between. */
  private namesAfter(keyword: number): { name: string; end: number; after: string }[] {
    const names = [];
    for (let next = this.nameAt(this.skipFillers(keyword + 1), this.database); next;) {
      names.push({ ...next, after: this.lower[keyword]! });
      const between = this.lower.slice(next.end, next.end + 4);
      const comma = between.indexOf(',');
      const isList =
        comma >= 0 &&
        this.verb !== 'alter' &&
        !between.slice(0, comma).some((word) => /^([()]|set|by|limit|select)$/.test(word));
      next = isList ? this.nameAt(next.end + comma + 1, this.database) : undefined;
    }
    return names;
  }

  private modeOf(index: number, after: string, end: number): string {
    if (this.verb === 'lock')
      return this.lower.slice(end).find((word) => /^(read|write)$/.test(word)) === 'read'
        ? MODE.SRO
        : MODE.SNRW;
    if (this.verb === 'flush') return this.locksExplicitly ? MODE.SNW : MODE.X;
    const isSource = index > 0 && /^(from|join|straight_join|like)$/.test(after);
    if (this.isDefinition || this.has(/^backup lock/)) return isSource ? MODE.SR : MODE.X;
    return this.writes && (!isSource || this.verb === 'select') ? MODE.SW : MODE.SR;
  }
}
