import { Link } from '../../connect/link.js';
import type { ClientConnection } from '../postgresql/connect/open.js';
import type { Target } from '../postgresql/connect/target.js';
import type { InstanceWatcher } from '../postgresql/family/instance.js';
import { onlyRow, select } from '../postgresql/sql/session.js';
import { MEMBER_CONNECT_TIMEOUT_MILLIS } from '../postgresql/family/members.js';

export interface NodeRow {
  id: number;
  group: number;
  host: string;
  port: number;
}

export interface NodeList {
  /** The database that they serve. Each one with the extension is a cluster of its own. */
  database: string;
  otherDatabases: string[];
  ownGroup: number;
  nodes: NodeRow[];
}

/** The nodes that this one sends its queries to. */
const NODES = `select nodeid as id, groupid as group, nodename as host, nodeport as port from pg_dist_node
  where isactive and nodecluster = current_setting('citus.cluster_name')
    and noderole::text = case current_setting('citus.use_secondary_nodes') when 'always' then 'secondary' else 'primary' end
  order by groupid, nodeid`;

/** A daemon runs in each database where Citus has been used since the server started. */
const CITUS_DATABASES = `select datname as name, datname = current_database() as named,
    oid in (select datid from pg_stat_get_activity(null) where backend_type = 'client backend' and xact_start is not null) as busy
  from pg_database
  where oid in (select datid from pg_stat_get_activity(null) where application_name = 'Citus Maintenance Daemon')
    or (datname = current_database() and to_regclass('pg_dist_node') is not null)
  order by datname`;

interface DatabaseRow {
  name: string;
  named: boolean;
  busy: boolean;
}

/** Citus's catalogs on the named server: in the named database, or else in one that has them. */
export class Metadata {
  private elsewhere: { database: string; link: Link<ClientConnection> } | undefined;

  constructor(
    private readonly target: Target,
    private readonly named: InstanceWatcher,
  ) {}

  async readNodes(): Promise<NodeList> {
    const [found] = await this.named.link.use((session) => select<[DatabaseRow]>(session, CITUS_DATABASES));
    const rank = ({ name, named, busy }: DatabaseRow): number =>
      4 * Number(named) + 2 * Number(busy) + Number(name === this.elsewhere?.database);
    const [chosen, ...others] = found.sort((a, b) => rank(b) - rank(a));
    this.moveTo(chosen?.named ? undefined : chosen?.name);
    const list = {
      database: this.elsewhere?.database ?? this.target.database,
      otherDatabases: others.map(({ name }) => name).sort(),
    };
    if (!chosen) return { ...list, ownGroup: 0, nodes: [] };
    const [nodes, local] = await this.use((connection) =>
      select<[NodeRow, { groupid: number }]>(connection, NODES, 'select groupid from pg_dist_local_group'),
    );
    return { ...list, ownGroup: onlyRow(local).groupid, nodes };
  }

  use<T>(work: (connection: ClientConnection) => Promise<T>): Promise<T> {
    return (this.elsewhere?.link ?? this.named.link).use(work);
  }

  close(): void {
    this.elsewhere?.link.close();
  }

  private moveTo(database: string | undefined): void {
    if (database === this.elsewhere?.database) return;
    this.close();
    this.elsewhere = undefined;
    if (database === undefined) return;
    const open = this.named.openDatabase.bind(this.named, this.target, database);
    this.elsewhere = { database, link: new Link(open, MEMBER_CONNECT_TIMEOUT_MILLIS) };
  }
}
