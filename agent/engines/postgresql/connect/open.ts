import { isIP, Socket } from 'node:net';
import { codeOf, InputError, messageOf } from '../../../errors.js';
import type { Endpoint } from '../../../connect/endpoint-schema.js';
import { isSocket } from '../../../connect/endpoint.js';
import { PASSWORD_COMMAND_MILLIS } from '../../../connect/password-command.js';
import { OWN_APPLICATION } from '../../../observation/types.js';
import { noteLogin } from './poolers.js';
import { noteAnswer } from '../../../connect/silence.js';
import { passwordFor, type Target } from './target.js';
import { tlsChoices, type TlsChoice } from './tls.js';
import pg from 'pg';

/** Until the handshake ends the server has spent nothing on us, so giving up is free. */
const HANDSHAKE_TIMEOUT_MILLIS = 2000;
const KEEPALIVE_MILLIS = 5000;
/** The messages that end a round trip. */
const ANSWERS = [
  'connect',
  'sslconnect',
  'authenticationSASL',
  'authenticationSASLContinue',
  'authenticationMD5Password',
  'authenticationCleartextPassword',
  'readyForQuery',
];

export interface ClientConnection {
  client: pg.Client;
  socket: Socket;
  endpoint: Endpoint;
  /** The settings that the server reported at start-up. */
  announced: Map<string, string>;
  /** SET LOCAL statements that its engine needs before each of our reads. */
  localSettings?: string;
  /** Tells the connection's Link that the next answer may take this much longer. */
  allowSilence(millis: number): void;
}

/** Connects to one endpoint. It has no deadline once the server has accepted the socket: see Link. */
export async function openConnection(
  target: Target,
  endpoint: Endpoint,
  options: string,
  signal: AbortSignal,
): Promise<ClientConnection> {
  let failure: unknown;
  for (const tls of tlsChoices(target, endpoint)) {
    try {
      return await attempt(target, endpoint, tls, options, signal);
    } catch (error) {
      const noTls = messageOf(error).includes('does not support SSL');
      if (failure === undefined || !noTls) failure = error;
      // Only a pg_hba.conf refusal or a TLS failure can end differently the other way.
      const tlsFailed = tls !== false && !(error instanceof pg.DatabaseError) && !isUnreachable(error);
      if (error instanceof InputError || !(tlsFailed || codeOf(error) === '28000')) break;
    }
  }
  throw failure;
}

function isUnreachable(error: unknown): boolean {
  return /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|EHOSTUNREACH|ENETUNREACH|ETIMEDOUT)$/.test(codeOf(error));
}

async function attempt(
  target: Target,
  endpoint: Endpoint,
  tls: TlsChoice,
  options: string,
  signal: AbortSignal,
): Promise<ClientConnection> {
  signal.throwIfAborted();
  const socket = new Socket();
  const abort = (): void => void socket.destroy();
  signal.addEventListener('abort', abort);
  let handshake: NodeJS.Timeout | undefined;
  const startHandshake = (): void => {
    handshake ??= setTimeout(() => {
      if (socket.connecting)
        socket.destroy(Object.assign(new Error('the host does not answer'), { code: 'ETIMEDOUT' }));
    }, HANDSHAKE_TIMEOUT_MILLIS);
  };
  // A slow name server is not the host's silence.
  if (!isIP(endpoint.address) && !isSocket(endpoint)) socket.on('lookup', startHandshake);
  else startHandshake();

  const binding = target.parameters.channel_binding ?? 'prefer';
  const unbound = new InputError('channel_binding=require, but the server did not authenticate with it');
  let bindingOffered = false;
  let serverProved = false;
  const config = {
    host: endpoint.address,
    port: endpoint.port,
    user: target.user,
    database: target.database,
    password: async (): Promise<string> => {
      if (binding === 'require' && !bindingOffered) throw unbound;
      if (target.passwordCommand) noteAnswer(signal, PASSWORD_COMMAND_MILLIS);
      const password = await passwordFor(target, endpoint);
      if (password) return password;
      throw new InputError('the server wants a password: set PGPASSWORD or add it to ~/.pgpass');
    },
    ssl: tls,
    sslnegotiation: tls && target.parameters.sslnegotiation === 'direct' ? 'direct' : 'postgres',
    enableChannelBinding: tls !== false && binding !== 'disable',
    options: `${target.parameters.options ?? ''} ${options}`.trim(),
    application_name: target.application ?? OWN_APPLICATION,
    keepAlive: true,
    keepAliveInitialDelayMillis: KEEPALIVE_MILLIS,
    stream: () => socket,
  } as const;
  const client = new pg.Client(config);
  const announced = new Map<string, string>();
  client.connection
    .on('parameterStatus', (message: { parameterName: string; parameterValue: string }) =>
      announced.set(message.parameterName, message.parameterValue),
    )
    .on('authenticationSASL', (message: { mechanisms: string[] }) => {
      bindingOffered = tls !== false && message.mechanisms.includes('SCRAM-SHA-256-PLUS');
    })
    .on('authenticationCleartextPassword', () => (bindingOffered = false))
    .on('authenticationMD5Password', () => (bindingOffered = false))
    .on('authenticationSASLFinal', () => (serverProved = true));
  for (const answer of ANSWERS) client.connection.on(answer, () => noteAnswer(signal));
  // The query that is running gets the error too; an idle connection is reopened at the next look.
  client.on('error', abort);
  socket.once('close', () => signal.removeEventListener('abort', abort));
  try {
    await client.connect();
    if (binding === 'require' && !serverProved) throw unbound;
    noteLogin(client, endpoint, announced);
    return { client, socket, endpoint, announced, allowSilence: (millis) => noteAnswer(signal, millis) };
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(handshake);
  }
}
