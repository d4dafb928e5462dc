import { InputError } from '../../../errors.js';
import { groupsOf } from '../../../patterns.js';
import { isMariadbUri } from '../../mariadb/uri.js';

export type Parameters = Record<string, string>;

/** libpq's keywords, each with the variable that gives its default. */
export const KEYWORDS: ReadonlyMap<string, string | null> = new Map(
  Object.entries({
    host: 'PGHOST',
    hostaddr: 'PGHOSTADDR',
    port: 'PGPORT',
    dbname: 'PGDATABASE',
    user: 'PGUSER',
    password: 'PGPASSWORD',
    passfile: 'PGPASSFILE',
    service: 'PGSERVICE',
    options: 'PGOPTIONS',
    connect_timeout: 'PGCONNECT_TIMEOUT',
    target_session_attrs: 'PGTARGETSESSIONATTRS',
    channel_binding: 'PGCHANNELBINDING',
    sslmode: 'PGSSLMODE',
    sslnegotiation: 'PGSSLNEGOTIATION',
    sslcert: 'PGSSLCERT',
    sslkey: 'PGSSLKEY',
    sslpassword: null,
    sslrootcert: 'PGSSLROOTCERT',
    sslcrl: 'PGSSLCRL',
    ssl_min_protocol_version: 'PGSSLMINPROTOCOLVERSION',
    ssl_max_protocol_version: 'PGSSLMAXPROTOCOLVERSION',
    // Refused when they ask for protection that we cannot give.
    gssencmode: 'PGGSSENCMODE',
    require_auth: 'PGREQUIREAUTH',
    requirepeer: 'PGREQUIREPEER',
    sslcrldir: 'PGSSLCRLDIR',
    sslcertmode: 'PGSSLCERTMODE',
    sslsni: 'PGSSLSNI',
    min_protocol_version: 'PGMINPROTOCOLVERSION',
    // Accepted, without effect on a monitor's connection.
    application_name: null,
    fallback_application_name: null,
    client_encoding: null,
    keepalives: null,
    keepalives_idle: null,
    keepalives_interval: null,
    keepalives_count: null,
    tcp_user_timeout: null,
    load_balance_hosts: null,
    sslcompression: null,
    krbsrvname: null,
    gsslib: null,
    gssdelegation: null,
    max_protocol_version: null,
  }),
);

/** Reads a URI, a keyword string or a database name. */
export function parseConninfo(text: string): Parameters {
  const uri = groupsOf(1, /^postgres(?:ql)?:\/\/(.*)$/s, text.trim());
  if (uri) return parseUri(uri[0]);
  if (/:\/|:.*@/.test(text) && !/^\s*\w+\s*=/.test(text)) {
    throw new InputError(
      isMariadbUri(text)
        ? 'this command or option does not apply to MariaDB, but only to PostgreSQL and the engines built on it'
        : 'a connection URI must start with postgresql://, or for MariaDB with mysql:// or mariadb://',
    );
  }
  if (text.includes('=')) return parseKeywords(text);
  return text ? { dbname: text } : {};
}

function set(parameters: Parameters, keyword: string, value: string): void {
  if (keyword === 'requiressl')
    return set(parameters, 'sslmode', value.startsWith('1') ? 'require' : 'prefer');
  if (!KEYWORDS.has(keyword)) {
    // What follows a password may be the rest of it.
    const afterSecret = 'password' in parameters || 'sslpassword' in parameters;
    throw new InputError(`unknown connection option ${afterSecret ? 'after the password' : `"${keyword}"`}`);
  }
  parameters[keyword] = value;
}

function parseKeywords(text: string): Parameters {
  const parameters: Parameters = {};
  const pair = /\s*([^\s=]+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|(?!')((?:\\.|[^\s\\])*))\s*/sy;
  while (pair.lastIndex < text.length) {
    const groups = groupsOf(1, pair, text);
    if (!groups) {
      throw new InputError("bad connection string: write keyword=value, or keyword='a value with spaces'");
    }
    const [keyword, quoted, bare = ''] = groups;
    set(parameters, keyword, (quoted ?? bare).replace(/\\(.)/gs, '$1'));
  }
  return parameters;
}

function parseUri(rest: string): Parameters {
  const [, user, password, hosts = '', dbname, query] =
    /^(?:([^:/?]*)(?::([^/]*))?@)?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s.exec(rest)!;
  const endpoints = hosts.split(',').map((host) => /^(?:\[([^\]]+)\]|([^:]*))(?::(\d*))?$/.exec(host));
  if (dbname?.includes('@') || endpoints.includes(null)) {
    throw new InputError('bad connection URI: check the host and port, and write / in a password as %2F');
  }
  const parameters: Parameters = {};
  const host = endpoints.map((match) => match?.[1] ?? match?.[2]).join(',');
  const port = endpoints.map((match) => match?.[3] ?? '').join(',');
  for (const [keyword, value] of Object.entries({ user, password, host, port, dbname })) {
    if (value) parameters[keyword] = percentDecode(value);
  }
  const fromQuery: Parameters = {};
  for (const pair of query ? query.split('&') : []) {
    const groups = groupsOf(2, /^([^=]+)=(.*)$/s, pair);
    if (!groups) throw new InputError('bad connection URI: a parameter has no "="');
    const [keyword, value] = groups;
    if (keyword === 'ssl' && value === 'true') fromQuery.sslmode = 'require';
    else set(fromQuery, percentDecode(keyword), percentDecode(value));
  }
  return { ...parameters, ...fromQuery };
}

function percentDecode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw new InputError('bad connection URI: write % as %25');
  }
}
