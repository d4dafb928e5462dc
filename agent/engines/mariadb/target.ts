import { existsSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { passwordCommandIn } from '../../connect/password-command.js';
import { InputError } from '../../errors.js';
import { orNothing } from '../../host/proc/process.js';
import { readOptionFile, setOption, type Options } from './option-file.js';
import type { Target } from './target-schema.js';

const DEFAULT_PORT = 3306;
const CONNECT_TIMEOUT_SECONDS = 5;
/** Those of Debian, of Red Hat, and of a build from source. */
const USUAL_SOCKETS = ['/run/mysqld/mysqld.sock', '/var/lib/mysql/mysql.sock', '/tmp/mysql.sock'] as const;
const IN_A_URI = [
  ...['user', 'password', 'socket', 'protocol', 'connect-timeout'],
  ...['ssl', 'ssl-ca', 'ssl-cert', 'ssl-key', 'ssl-crl', 'ssl-verify-server-cert'],
];

function optionsInUri(given: string): Options {
  const options: Options = new Map();
  // A URL may leave its host out only if it has no user or port either.
  const text = given.trim().replace(/^(\w+:\/\/(?:[^/?#]*@)?)(?=:\d*(?:[/?]|$)|[/?]|$)/, '$1-');
  try {
    const url = new URL(text);
    if (text.includes('#') || url.pathname.includes('@')) throw new Error('a password has run on');
    const { username: user, password, port, hostname, pathname, search } = url;
    const host = hostname.replace(/^-$|^\[|\]$/g, '');
    for (const [name, value] of Object.entries({ user, password, host, port, database: pathname.slice(1) }))
      if (value) options.set(name, decodeURIComponent(value));
    const extra: Options = new Map();
    for (const pair of search.slice(1).split('&').filter(Boolean)) {
      const [name = '', value] = pair.split(/=(.*)/s).map(decodeURIComponent);
      setOption(extra, name, value);
    }
    if ([...extra.keys()].some((name) => !IN_A_URI.includes(name)))
      throw new InputError(`a MariaDB URI takes only the parameters ${IN_A_URI.join(', ')}`);
    return new Map([...options, ...extra]);
  } catch (error) {
    if (error instanceof InputError) throw error;
    throw new InputError('this is not a valid MariaDB URI; in a password, write / ? # % as %2F %3F %23 %25');
  }
}

function numberIn(text: string, what: string, most: number): number {
  if (!/^\d+$/.test(text) || Number(text) > most)
    throw new InputError(`the ${what} must be a number up to ${most}`);
  return Number(text);
}

function tlsOf(options: Options): Target['tls'] {
  const isOn = (name: string): boolean => !/^(0|off|false)$/i.test(options.get(name) ?? '0');
  if (options.has('ssl') && !isOn('ssl')) return undefined;
  const [ca, cert, key, crl] = ['ca', 'cert', 'key', 'crl'].map((name) => options.get(`ssl-${name}`));
  const verifies = isOn('ssl-verify-server-cert');
  return { isRequired: verifies || Boolean(ca ?? cert ?? crl), verifies, ca, cert, key, crl };
}

/** The URI comes before `~/.my.cnf`, and that before the environment, as a client's command line does. */
export function resolveTarget(given: string, env: NodeJS.ProcessEnv = process.env): Target {
  const typed = optionsInUri(given);
  const account = orNothing(() => userInfo());
  const home = env.HOME ?? account?.homedir;
  const options = new Map([...(home ? readOptionFile(join(home, '.my.cnf')) : []), ...typed]);
  const host = options.get('host') || env.MYSQL_HOST || 'localhost';
  const implied = typed.has('socket') ? 'socket' : typed.has('port') ? 'tcp' : undefined;
  const protocol = (typed.get('protocol') ?? implied ?? options.get('protocol'))?.toLowerCase();
  if (protocol && !/^(tcp|socket)$/.test(protocol))
    throw new InputError('the protocol must be tcp or socket');
  const socket =
    host === 'localhost' && protocol !== 'tcp'
      ? options.get('socket') || env.MYSQL_UNIX_PORT || (USUAL_SOCKETS.find(existsSync) ?? USUAL_SOCKETS[0])
      : undefined;
  const timeout = numberIn(options.get('connect-timeout') ?? '0', 'connect-timeout', 3600);
  return {
    host,
    port: numberIn(options.get('port') ?? env.MYSQL_TCP_PORT ?? '0', 'port', 65535) || DEFAULT_PORT,
    socket,
    user: options.get('user') ?? account?.username ?? 'root',
    password: options.get('password') ?? env.MYSQL_PWD,
    passwordCommand: typed.has('password') ? undefined : passwordCommandIn(env),
    database: options.get('database'),
    tls: tlsOf(options),
    connectTimeoutMillis: 1000 * (timeout || CONNECT_TIMEOUT_SECONDS),
  };
}
