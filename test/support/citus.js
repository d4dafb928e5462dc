import { judgeLooks } from '../../dist/samples/capture.js';
import { withoutHost } from './servers.js';

export const update = (id, table = 't') => `update ${table} set v = v + 1 where id = ${id}`;

export const portOf = ({ server }, node) => server.members[node].port;

/** Node 0 is the coordinator. */
export const uriOf = (stage, node) => stage.server.uri(stage.database, portOf(stage, node));

export const sessionOn = async (stage, node, application, ...statements) =>
  (await stage.actor(application, { port: portOf(stage, node) })).run(...statements);

export async function ask({ server, database }, port, sql) {
  const client = await server.connect({ database, port });
  return client
    .query(sql)
    .then(({ rows }) => rows)
    .finally(() => client.end());
}

/** Carries out a remedy as printed, on the nodes that it names. */
export async function applyOnNodes(stage, { commands }) {
  for (const { server, text } of commands) await ask(stage, Number(server.split(':')[1]), text);
}

/** The pid of the internal connection that a session has to a worker. */
export async function connectionOf(stage, node, { pid }) {
  const sql = `select pid from pg_stat_activity where application_name ~ 'gpid=[0-9]+0{3}${pid}$'`;
  return (await ask(stage, portOf(stage, node), sql))[0].pid;
}

export const withAndWithoutHost = (looks) => [judgeLooks(looks), judgeLooks(looks.map(withoutHost))];
