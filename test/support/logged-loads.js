/** Loads whose server logs the tests read. */
import { readFileSync } from 'node:fs';
import { logsOf } from './night.js';

/** Every literal and block comment has one of these, and no name has. */
const [x, password] = ['QZQZQZQZ', 'JXJXJXJX'];
export const PLANTED_STATEMENTS = [
  `update notes set body = '${x} it''s ${x}', tag = '${x}' where id = 1`,
  `update notes\n  set body = '${x}\n${x}\n\t${x}\n\n ${x}',\n  tag = E'${x}\\'${x}'\n  where id = 1`,
  `update notes set body = $$${x} it's\n${x}$$, tag = $t$${x} $$ ${x}$t$ where id = 1`,
  `update /* ${x} /* ${x} */ don't ${x} */ "notes" set "body" = '{"${x}": "${x}"}' where "id" = 1`,
  `update notes set body = '${x} 2026-01-02 03:04:05.678 UTC [12] app=${x} LOG:  ${x}\nProcess 12: ${x}' where id = 1`,
  `update notes set body = '${x}\n{"error_severity":"${x}"}\n2026-01-02 03:04:05.678 UTC,"${x}",,12,"${x}' where id = 1`,
  `update notes -- don't\n  set body = '${x} -- ${x}', tag = '${x}==' where id = 1`,
  `select touch('${x}!', '%${x}%')`,
  `do $$begin perform touch('${x}', '${x}'); end$$`,
  `update notes set body = '${`${x} é `.repeat(100)}', tag = '${x}' where id = 1`,
  `update notes set body = 'host=db password=${password}', tag = 'postgres://app:${password}@db' where id = 1`,
];

/** Returns a function that gives what the server has logged since, by the file's extension. */
export async function followLogs({ server, admin }) {
  const read = async () => {
    const mark = `mark ${performance.now()}`;
    const formats = (await admin.query('show log_destination')).rows[0].log_destination.split(',');
    for (;;) {
      // Until the logger has read a new log_destination, that format's file gets no message.
      await admin.query(`do $$begin raise log '${mark}'; end$$; select pg_sleep(0.01)`);
      const logs = logsOf(server).map((path) => [path.split('.').at(-1), readFileSync(path, 'utf8')]);
      const marked = logs.filter(([, text]) => text.includes(mark) && text.endsWith('\n'));
      if (marked.length === formats.length) return marked;
    }
  };
  const before = new Map(await read());
  return async () =>
    Object.fromEntries((await read()).map(([type, text]) => [type, text.slice(before.get(type).length)]));
}

const untilLogged = (stage, { pid }) =>
  stage.until(`select from pg_locks where pid = ${pid} and waitstart < now() - interval '0.3s'`);

/** Waits, lock timeouts and deadlocks, whose statements have literals of every form. */
export async function plantLiterals(stage) {
  await stage.admin.query(`create table notes(id int primary key, body text, tag text);
    insert into notes values (1), (2);
    create function touch(a text, b text) returns void language plpgsql
      as $$begin execute format('update notes set body = %L, tag = %L where id = 1', a, b); end$$`);
  const holder = await stage.session('holder', "set deadlock_timeout = '1h'");
  const waiter = await stage.session('web', "set deadlock_timeout = '20ms'");
  const nameless = await stage.session('', "set log_statement = 'all'", "set lock_timeout = '5ms'");
  for (const statement of PLANTED_STATEMENTS) {
    await holder.run('begin', 'update notes set id = 1 where id = 1');
    await nameless.start(statement).outcome;
    await waiter.run('begin', 'update notes set id = 2 where id = 2');
    await untilLogged(stage, await waiter.block(statement));
    await holder.run("set local deadlock_timeout = '20ms'");
    await holder.start(statement.replace('= 1', '= 2').replace(/^(select|do) .*/, 'delete from notes'))
      .outcome;
    await waiter.outcome;
    await Promise.all([holder.run('rollback'), waiter.run('rollback')]);
    await nameless.run('begin', `alter role postgres password '${password}'`, 'rollback');
    await nameless.start(`select '${x}'::int`).outcome;
  }
}

/**
 * In each round, every ring of sessions deadlocks once, all asking at the same moment. A bystander wants a row of
 * every other ring. Returns the pids of each deadlock.
 */
export async function deadlockRings(stage, { sizes, rounds, ask = (sql) => sql }) {
  await stage.admin.query(`create table rings(ring int, id int, hits int);
    insert into rings select ring, id, 0 from generate_series(0, ${sizes.length}) ring, generate_series(0, 9) id`);
  const play = async (size, ring) => {
    const update = (id) => `update rings set hits = hits + 1 where ring = ${ring} and id = ${id}`;
    const members = await Promise.all(Array.from({ length: size }, () => stage.session('member')));
    const bystander = ring % 2 ? await stage.session('bystander') : undefined;
    for (let round = 0; round < rounds; round++) {
      await Promise.all(members.map((member, id) => member.run('begin', update(id))));
      await members[0].run(update(9));
      await bystander?.block(update(9));
      await Promise.all(
        members.map((member, id) =>
          member.start(ask(update((id + 1) % size))).outcome.then(() => member.run('rollback')),
        ),
      );
      await bystander?.outcome;
    }
    return Array.from({ length: rounds }, () => members.map(({ pid }) => pid));
  };
  return (await Promise.all(sizes.map(play))).flat();
}
