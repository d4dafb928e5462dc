/** What the server that wrote a log can add to it. */
import { distinct } from '../../agent/collections.js';
import { Catalog } from '../../agent/engines/postgresql/sql/catalog.js';
import { rowOfTag } from '../../agent/engines/postgresql/sql/locktag.js';
import { messageOf } from '../../agent/errors.js';
import type { Engine } from '../../agent/observation/types.js';
import type { WalWrites } from './patterns.js';

/** As the server's messages name a relation. */
const BY_OID = /relation (\d+) of database (\d+)/g;

/** A copy in which every text but the statements has been through `change`. */
function withTexts<T>(value: T, change: (text: string) => string): T {
  if (typeof value === 'string') return change(value) as T;
  if (Array.isArray(value)) return value.map((item: unknown) => withTexts(item, change)) as T;
  if (value?.constructor !== Object) return value;
  const entries = Object.entries(value as object).map(([key, item]: [string, unknown]) => [
    key,
    /statements?$|^earlier$/i.test(key) ? item : withTexts(item, change),
  ]);
  return Object.fromEntries(entries) as T;
}

export class LogsServer {
  private constructor(
    private readonly catalog: Catalog,
    private readonly family: Engine['family'],
  ) {}

  /** It throws if the server does not answer, which is better known before a long log has been read. */
  static async open(server: string): Promise<LogsServer> {
    const catalog = new Catalog(server);
    try {
      return new LogsServer(catalog, (await catalog.survey()).engine.family);
    } catch (error) {
      catalog.close();
      throw error;
    }
  }

  async writesOf(deadlocks: number[][]): Promise<{ wal: WalWrites; notes: string[] }> {
    try {
      return {
        wal: deadlocks.length > 0 ? await this.catalog.walWrites(deadlocks) : new Map<number, string[]>(),
        notes: [],
      };
    } catch (error) {
      const fix =
        "Install pg_walinspect in that database, or run waitgraph on the server's host as its user.";
      return { wal: new Map(), notes: [`The WAL cannot be read: ${messageOf(error)}. ${fix}`] };
    }
  }

  /** Puts the names of relations in place of their oids. */
  async named<T>(data: T): Promise<T> {
    const found: string[] = [];
    withTexts(data, (text) => (found.push(...(text.match(BY_OID) ?? [])), text));
    const oids = distinct(found);
    const rows = oids.map((words) => {
      const [relation, database] = words.match(/\d+/g)!.map(Number);
      return {
        ...rowOfTag('relation', ['0x0', '0x0'], this.family),
        relation: relation!,
        database: database!,
      };
    });
    const locks = await this.catalog.describe(rows);
    const names = new Map(oids.map((words, index) => [words, locks[index]?.object ?? words]));
    return withTexts(data, (text) => text.replace(BY_OID, (words) => names.get(words)!));
  }

  close(): void {
    this.catalog.close();
  }
}
