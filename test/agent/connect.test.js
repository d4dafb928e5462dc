import { execFileSync, spawnSync } from 'node:child_process';
import { chmodSync, chownSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { parseConninfo } from '../../dist/agent/engines/postgresql/connect/conninfo.js';
import { passwordFor, resolveTarget } from '../../dist/agent/engines/postgresql/connect/target.js';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { cleanEnvironment, temporaryDirectory, waitgraph } from '../support/cli.js';
import { needsPrograms, usePostgres } from '../support/servers.js';

function homeWith(files) {
  const HOME = temporaryDirectory();
  mkdirSync(join(HOME, '.postgresql'));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(HOME, name), text, { mode: 0o600 });
  return { HOME };
}

describe('connection strings', () => {
  test.for([
    ['shop', { dbname: 'shop' }],
    [
      "host = db port=6432 password='a \\'b' user=x\\ y ",
      { host: 'db', port: '6432', password: "a 'b", user: 'x y' },
    ],
    [
      'postgres://ann:p%40ss@[::1]:6432/my%20db?sslmode=require',
      { user: 'ann', password: 'p@ss', host: '::1', port: '6432', dbname: 'my db', sslmode: 'require' },
    ],
    ['postgresql://a:1,b/shop', { host: 'a,b', port: '1,', dbname: 'shop' }],
    ['postgresql://%2Fvar%2Frun/shop', { host: '/var/run', dbname: 'shop' }],
    ['postgresql:///shop?host=/tmp&user=ann@corp', { host: '/tmp', dbname: 'shop', user: 'ann@corp' }],
    ['postgresql://db?user=ann@corp', { host: 'db', user: 'ann@corp' }],
  ])('%s', ([text, parameters]) => {
    expect(parseConninfo(text)).toEqual(parameters);
  });

  test.for([
    'postgresql://ann:hunter2/x@db/shop',
    'postgresql://ann:1234/hunter2@db/shop',
    'postgresql://ann:hunter2%zz@db',
    'postgres:/ann:hunter2@db',
    'postgresql://ann:hunter2',
    "host=db password='hunter2",
    'host=db password=my hunter2=x',
    'host=db password=my hunter2',
    '--server=postgresql://ann:hunter2@db',
  ])('%s is refused without showing the password', async (text) => {
    const { status, stdout, stderr } = await waitgraph(['snapshot', text]);
    expect([status, stdout]).toEqual([2, '']);
    expect(stderr).not.toContain('hunter2');
  });

  test('the string beats the service, which beats the environment', () => {
    const env = {
      ...homeWith({ '.pg_service.conf': '[other]\nport=1\n[shop]\nhost=db\nport=2\n' }),
      PGHOST: 'env',
      PGPORT: '3',
      PGUSER: 'ann',
    };
    expect(resolveTarget('service=shop port=4', env)).toMatchObject({
      endpoints: [{ host: 'db', port: 4 }],
      user: 'ann',
      database: 'ann',
    });
  });

  test('files saved on Windows read the same', async () => {
    const env = homeWith({
      '.pg_service.conf': '\ufeff[shop]\r\n  host = db \r\n# note\r\nuser=ann\r\n',
      '.pgpass': '\ufeffdb:5432:*:ann:a\\:b\\\\\r\n*:*:*:*:other\r\n',
    });
    const target = resolveTarget('service=shop', env);
    expect(await passwordFor(target, target.endpoints[0])).toBe('a:b\\');
  });

  test('a file that cannot be used is named, with the cause', () => {
    expect(() => resolveTarget('service=a', homeWith({ '.pg_service.conf': '[a]\nhots=db' }))).toThrow(
      /pg_service.conf, line 2/,
    );
    expect(() =>
      resolveTarget('service=a', homeWith({ '.pg_service.conf': Buffer.from('[a]', 'utf16le') })),
    ).toThrow(/save it as UTF-8/);
    for (const line of ['host=db # main', 'port="5432"']) {
      expect(() => resolveTarget('service=a', homeWith({ '.pg_service.conf': `[a]\n${line}` }))).toThrow(
        /line 2: a value takes no quotes/,
      );
    }
    const env = homeWith({ '.pgpass': '*:*:*:*:secret' });
    chmodSync(join(env.HOME, '.pgpass'), 0o644);
    const target = resolveTarget('host=db', env);
    return expect(passwordFor(target, target.endpoints[0])).rejects.toThrow(/chmod 600/);
  });
});

describe('a real server', () => {
  const world = usePostgres();
  const address = () => `port=${world.server.port} user=postgres dbname=postgres`;
  const login = () => `${address()} password=${world.server.password}`;
  const attempt = async (conninfo, env) => {
    const { status, stdout } = await waitgraph(['doctor', ...(conninfo ? [conninfo] : [])], env);
    return status === 0 && /yes +locks/.test(stdout) ? 'connected' : stdout;
  };

  test('is reached by variables, socket, password file, service and a list of hosts', async () => {
    const { port, password, directory } = world.server;
    expect(
      await attempt('', { PGHOST: '127.0.0.1', PGPORT: port, PGUSER: 'postgres', PGPASSWORD: password }),
    ).toBe('connected');
    expect(await attempt(`host=${directory} ${login()}`)).toBe('connected');
    expect(
      await attempt(
        `host=localhost ${address()}`,
        homeWith({ '.pgpass': `localhost:${port}:*:postgres:${password}` }),
      ),
    ).toBe('connected');
    const service = homeWith({ '.pg_service.conf': `[s]\nhost=127.0.0.1\n${login().replaceAll(' ', '\n')}` });
    expect(await attempt('', { ...service, PGSERVICE: 's' })).toBe('connected');
    const system = homeWith({
      'pg_service.conf': `[s]\nhostaddr=127.0.0.1\n${login().replaceAll(' ', '\n')}`,
    });
    expect(await attempt('service=s target_session_attrs=primary', { PGSYSCONFDIR: system.HOME })).toBe(
      'connected',
    );
    expect(await attempt(`host=127.0.0.1,127.0.0.1 ${login()} port=${await freePort()},${port}`)).toBe(
      'connected',
    );
    expect(await attempt(`host=127.0.0.1 ${login()} target_session_attrs=standby`)).toContain(
      'no server is standby',
    );
  });

  test('a wrong or missing password fails, and is not shown', async () => {
    const wrong = await waitgraph(['snapshot', `host=127.0.0.1 ${address()} password=hunter2`]);
    expect([wrong.status, wrong.stderr]).toEqual([
      1,
      expect.stringContaining('password authentication failed'),
    ]);
    expect(wrong.stdout + wrong.stderr).not.toContain('hunter2');
    expect(await attempt(`host=127.0.0.1 ${address()}`)).toContain('wants a password');
  });

  describe('that has no TLS', () => {
    needsPrograms('psql');

    // With the major version of libpq that first knew it.
    test.for([
      [{ PGREQUIRESSL: '1' }, '', false],
      [{ PGREQUIRESSL: '0' }, '', true],
      [{ PGREQUIRESSL: '1', PGSSLMODE: 'prefer' }, '', true],
      [{ PGREQUIRESSL: '1' }, 'sslmode=disable', true],
      [{}, 'requiressl=1', false],
      [{ PGSSLMODE: 'require' }, 'requiressl=0', true],
      [{ PGSSLMODE: 'require' }, "sslmode=''", false],
      [{ PGCHANNELBINDING: 'require' }, '', false],
      [{ PGGSSENCMODE: 'require' }, '', false],
      [{ PGSSLMINPROTOCOLVERSION: 'TLSv1.3' }, '', true],
      [{ PGSSLMINPROTOCOLVERSION: 'TLSv1.3', PGSSLMAXPROTOCOLVERSION: 'TLSv1.2' }, '', false],
      [{ PGSSLMAXPROTOCOLVERSION: 'TLSv1.1' }, '', false],
      [{ PGREQUIREAUTH: 'gss' }, '', false, 16],
      [{ PGSSLCERTMODE: 'require' }, '', false, 16],
      [{ PGSSLCERTMODE: 'disable' }, '', true, 16],
      [{ PGSSLROOTCERT: 'system' }, '', false, 16],
      [{ PGSSLROOTCERT: 'system' }, 'sslmode=disable', false, 16],
      [{ PGSSLNEGOTIATION: 'direct' }, '', false, 17],
    ])('is reached exactly when psql reaches it: %j %s', async ([env, options, connects, since = 13]) => {
      const conninfo = `host=127.0.0.1 ${login()} ${options}`;
      const psql = (...args) => spawnSync('psql', args, { env: cleanEnvironment(env), encoding: 'utf8' });
      if (Number(/\d+/.exec(psql('-V').stdout)) >= since)
        expect(psql('-Xwc', 'select', conninfo).status === 0).toBe(connects);
      expect((await attempt(conninfo, env)) === 'connected').toBe(connects);
    });

    test('protection that we lack is refused by name', async () => {
      const asked = {
        PGREQUIREPEER: 'postgres',
        PGSSLCRLDIR: '/',
        PGMINPROTOCOLVERSION: '3.2',
        PGSSLSNI: '0',
      };
      for (const [name, value] of Object.entries(asked)) {
        const { status, stderr } = await waitgraph(['snapshot', `host=localhost ${login()}`], {
          [name]: value,
        });
        expect([status > 0, stderr]).toEqual([true, expect.stringContaining(name)]);
      }
    });
  });

  describe('with TLS', () => {
    needsPrograms('openssl');

    test('each sslmode checks what it does in psql', async () => {
      const { directory, user } = world.server;
      const at = (host, options, env) => attempt(`host=${host} ${login()} ${options}`, env);
      expect(await at('localhost', 'sslmode=require')).toContain('does not support SSL');
      expect(await at('localhost', 'channel_binding=require')).toContain('channel_binding');

      const certificate = (name) => {
        const [key, crt] = ['key', 'crt'].map((extension) => join(directory, 'data', `${name}.${extension}`));
        execFileSync(
          'openssl',
          [
            'req',
            '-x509',
            '-newkey',
            'rsa:2048',
            '-nodes',
            '-subj',
            '/CN=localhost',
            '-keyout',
            key,
            '-out',
            crt,
          ],
          { stdio: 'ignore' },
        );
        if (user) chownSync(key, user.uid, user.gid);
        return crt;
      };
      const [ours, foreign] = [certificate('server'), certificate('foreign')];
      writeFileSync(
        join(directory, 'data', 'pg_hba.conf'),
        'hostssl postgres all 127.0.0.1/32 scram-sha-256\n',
      );
      await world.stage.admin.query('alter system set ssl = on');
      await world.stage.admin.query('select pg_reload_conf()');

      await expect.poll(() => at('localhost', 'sslmode=require')).toBe('connected');
      for (const options of [
        '',
        'sslmode=allow',
        'channel_binding=require',
        `sslmode=verify-full sslrootcert=${ours}`,
      ]) {
        expect([options, await at('localhost', options)]).toEqual([options, 'connected']);
      }
      expect(await at('127.0.0.1', `sslmode=verify-ca sslrootcert=${ours}`)).toBe('connected');
      expect(await at('127.0.0.1', `sslmode=verify-full sslrootcert=${ours}`)).toContain('does not match');
      expect(await at('localhost', `sslmode=require sslrootcert=${foreign}`)).toContain('certificate');
      expect(await at('localhost', 'sslmode=verify-ca')).toContain('needs a root certificate');
      expect(await at('localhost', 'sslmode=disable')).toContain('pg_hba.conf');

      const setUp = async (name, value) => {
        await world.stage.admin.query(`alter system set ${name} = '${value}'`);
        await world.stage.admin.query('select pg_reload_conf()');
      };
      await setUp('ssl_max_protocol_version', 'TLSv1.2');
      const newest = { PGSSLMINPROTOCOLVERSION: 'TLSv1.3' };
      await expect.poll(() => at('localhost', 'sslmode=require', newest)).toContain('protocol version');

      writeFileSync(
        join(directory, 'data', 'pg_hba.conf'),
        'hostssl postgres all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n',
      );
      await setUp('ssl_ca_file', foreign);
      const client = `sslmode=require sslcert=${foreign} sslkey=${foreign.replace(/crt$/, 'key')}`;
      await expect
        .poll(() => at('localhost', client, { PGSSLCERTMODE: 'disable' }))
        .toContain('client certificate');
      expect(await at('localhost', client)).toBe('connected');
    });
  });
});
