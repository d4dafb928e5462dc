import { existsSync, readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { checkServerIdentity, type ConnectionOptions, type SecureVersion } from 'node:tls';
import { InputError } from '../../../errors.js';
import type { Endpoint } from '../../../connect/endpoint-schema.js';
import { isSocket } from '../../../connect/endpoint.js';
import { sslModeOf, type Target } from './target.js';

export type TlsChoice = ConnectionOptions | false;

/** The ways to connect that `sslmode` allows, in the order that libpq tries them. */
export function tlsChoices(target: Target, endpoint: Endpoint): TlsChoice[] {
  const { parameters } = target;
  const systemRoots = parameters.sslrootcert === 'system';
  const mode = sslModeOf(parameters);
  if (mode === 'disable' || isSocket(endpoint)) return [false];

  const read = (keyword: string, defaultName: string): Buffer | undefined => {
    const path = parameters[keyword] || join(target.home, '.postgresql', defaultName);
    return existsSync(path) ? readFileSync(path) : undefined;
  };
  const ca = systemRoots ? undefined : read('sslrootcert', 'root.crt');
  // The driver names the host in the handshake whenever it connects by name.
  if (parameters.sslsni?.startsWith('1') === false && !isIP(endpoint.address))
    throw new InputError("sslsni=0 (PGSSLSNI) needs the server's address in hostaddr");
  if (mode.startsWith('verify') && !ca && !systemRoots) {
    throw new InputError(`sslmode=${mode} needs a root certificate: set sslrootcert to a file that exists`);
  }
  const cert = parameters.sslcertmode === 'disable' ? undefined : read('sslcert', 'postgresql.crt');
  const tls: ConnectionOptions = {
    ca,
    cert,
    key: cert && read('sslkey', 'postgresql.key'),
    passphrase: parameters.sslpassword,
    crl: ca && read('sslcrl', 'root.crl'),
    minVersion: (parameters.ssl_min_protocol_version || undefined) as SecureVersion | undefined,
    maxVersion: (parameters.ssl_max_protocol_version || undefined) as SecureVersion | undefined,
    // As in libpq, a root certificate that is present is checked in every mode.
    rejectUnauthorized: systemRoots || ca !== undefined,
    checkServerIdentity: (_, peer) =>
      mode === 'verify-full' ? checkServerIdentity(endpoint.host, peer) : undefined,
  };
  if (mode === 'allow') return [false, tls];
  return mode === 'prefer' ? [tls, false] : [tls];
}
