// Makes a fresh clone ready for `npm start` with the same arguments, or with --tests for `npm test`.
import { spawnSync } from 'node:child_process';
import { existsSync, statSync } from 'node:fs';

const run = (command, ...args) =>
  spawnSync(command, args, {
    stdio: ['ignore', 2, 2],
    env: { ...process.env, DEBIAN_FRONTEND: 'noninteractive' },
  }).status === 0;
const succeeds = (command, ...args) => spawnSync(command, args, { stdio: 'ignore' }).status === 0;
const has = (program) => succeeds('sh', '-c', 'command -v "$0"', program);
const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

const isOutdated = changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json');
if (isOutdated && !run('npm', 'ci', '--include=dev', '--ignore-scripts')) process.exit(1);
await import('./build.mjs');

const { findPostgres } = await import('../dist/samples/scratch-postgres.js');
const { findMariadb } = await import('../dist/samples/scratch-mariadb.js');
const { MARIADB_SAMPLES } = await import('../dist/samples/mariadb-hangs.js');
const forTests = process.argv.includes('--tests');
const forMariadb = MARIADB_SAMPLES.some(({ name }) => process.argv.includes(name));
const missing = forMariadb || process.env.WAITGRAPH_PG_BIN || findPostgres() ? [] : ['postgresql'];
if (forTests) {
  const packages = {
    tmux: 'tmux',
    openssl: 'openssl',
    gcc: 'gcc libc6-dev',
    dwz: 'dwz',
    dot: 'graphviz',
    ps: 'procps',
    bpftrace: 'bpftrace',
    'chromium-headless-shell': 'chromium-headless-shell fonts-dejavu-core',
    ss: 'iproute2',
    ssh: 'openssh-client',
    nft: 'nftables',
    'eu-stack': 'elfutils',
    'debuginfod-find': 'debuginfod',
    // Installing one starts a server that others can reach, which only a throw-away machine should get unasked.
    ...(process.env.CI && {
      '/usr/sbin/sshd': 'openssh-server',
      prometheus: 'prometheus',
      'prometheus-alertmanager': 'prometheus-alertmanager',
      'systemd-analyze': 'systemd',
    }),
  };
  for (const [program, names] of Object.entries(packages))
    if (!has(program)) missing.push(...names.split(' '));
}
install(missing);

// These packages start a service, on loopback, which nothing here uses.
for (const [isWanted, name, service] of [
  [forTests && process.env.CI && !has('/usr/sbin/pgbouncer'), 'pgbouncer', 'pgbouncer'],
  [
    (forTests || forMariadb) && !process.env.WAITGRAPH_MARIADB_BIN && !findMariadb(),
    'mariadb-server',
    'mariadb',
  ],
])
  if (isWanted && install([name]))
    succeeds(...(process.getuid?.() === 0 ? [] : ['sudo', '-n']), 'service', service, 'stop');

// The time accounting is compared with this extension. Its package is named for the server, which may only now be there.
const version = forTests && /^\/usr\/lib\/postgresql\/(\d+)\/bin$/.exec(findPostgres() ?? '')?.[1];
if (version && !existsSync(`/usr/lib/postgresql/${version}/lib/pg_wait_sampling.so`))
  install([`postgresql-${version}-pg-wait-sampling`]);

function install(names) {
  if (names.length === 0) return true;
  const isRoot = process.getuid?.() === 0;
  const apt = (...args) =>
    isRoot
      ? run('apt-get', ...args)
      : run('sudo', '-n', 'DEBIAN_FRONTEND=noninteractive', 'apt-get', ...args);
  const mayInstall = has('apt-get') && (isRoot || succeeds('sudo', '-n', 'true'));
  if (mayInstall) apt('update');
  if (!mayInstall || !apt('install', '-y', '--no-install-recommends', '--no-remove', ...names)) {
    console.error(`Some programs are missing. Install them with: sudo apt-get install ${names.join(' ')}`);
    // Tests that need them would be skipped, which must not pass for a green build.
    if (process.env.CI) process.exit(1);
    return false;
  }
  // The tests start their own, on loopback.
  for (const service of names.filter((name) => name.startsWith('prometheus')))
    succeeds(...(isRoot ? [] : ['sudo', '-n']), 'service', service, 'stop');
  return true;
}
