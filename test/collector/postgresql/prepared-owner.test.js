import { expect, test } from 'vitest';
import { waitgraph } from '../../support/cli.js';
import { usePostgres } from '../../support/servers.js';

const world = usePostgres();

test('ROLLBACK PREPARED names the role that can run it', async () => {
  const { admin, uri } = world.stage;
  await admin.query(`create table t (); grant all on t to public;
    create role ann login password 'x'; create role dba login password 'x' in role pg_monitor, pg_signal_backend`);
  const [ann, dba] = await Promise.all(
    ['ann', 'dba'].map((user) => world.stage.actor(user, { user, password: 'x' })),
  );
  await ann.run('begin', 'lock t', "prepare transaction 'order'");
  const waiter = await (await world.stage.actor('web')).block('select from t');
  const printed = async (format) => (await waitgraph(['snapshot', uri, '--format', format])).stdout;
  const [text, html, json, why] = await Promise.all([
    ...['text', 'html', 'json'].map(printed),
    waitgraph(['why', String(waiter.pid), uri]).then(({ stdout }) => stdout),
  ]);
  for (const report of [text, html, json, why]) {
    expect(report).toMatch(/as its owner ann or a superuser in database \w+:[^]{0,40}ROLLBACK PREPARED/);
    expect(report).toContain('COMMIT PREPARED instead, as the same role');
  }
  const [command] = JSON.parse(json).findings[0].remedies[0].commands;
  expect(command.owner).toBe('ann');
  await expect(dba.run(command.text)).rejects.toThrow('permission denied');
  await ann.run(command.text);
  expect(await waiter.outcome).toBeNull();
});
