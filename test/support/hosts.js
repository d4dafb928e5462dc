import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import {
  appendFileSync,
  closeSync,
  existsSync,
  mkdtempSync,
  openSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, onTestFinished, vi } from 'vitest';
import { ScratchGreenplum } from '../../dist/samples/scratch-greenplum.js';
import { ScratchPostgres } from '../../dist/samples/scratch-postgres.js';
import { childrenOf, needsPrograms, skipUnless } from './servers.js';

const SSHD = '/usr/sbin/sshd';
/** From the range that is set aside for tests of networks. */
const SUBNET = `198.18.${process.pid % 250}`;
/** The faketime command would tell us, but it fails if an earlier process with its pid has left a semaphore. */
const LIBFAKETIME = '/usr/$LIB/faketime/libfaketime.so.1';
const PROGRAMS = ['ssh', SSHD, 'ip', 'nft', 'faketime'];
const mayMakeHosts =
  spawnSync('unshare', [
    '--net',
    '--pid',
    '--fork',
    '--mount-proc',
    'ip',
    'link',
    'add',
    'hub',
    'type',
    'bridge',
  ]).status === 0;
export const canMakeHosts =
  mayMakeHosts && PROGRAMS.every((name) => spawnSync('sh', ['-c', 'command -v "$0"', name]).status === 0);

/** Network, pid and mount namespaces, which go with all their processes when this process does. */
class Host {
  env = {};

  async start() {
    const init = 'mount -t tmpfs tmpfs /run && mkdir -m 755 /run/sshd && ip link set lo up && echo && read';
    this.keeper = spawn('unshare', [
      '--net',
      '--pid',
      '--fork',
      '--mount-proc',
      '--kill-child',
      'bash',
      '-c',
      init,
    ]);
    await once(this.keeper.stdout, 'data');
    this.pid = childrenOf(this.keeper.pid)[0].pid;
    this.enter = ['-t', String(this.pid), '--net', '--pid', '--mount'];
    return this;
  }

  run(script) {
    return execFileSync('nsenter', [...this.enter, 'sh', '-ec', script], { encoding: 'utf8' });
  }

  /** Its processes, by their pids outside. */
  processes() {
    const namespace = execFileSync('ps', ['-o', 'pidns=', '-p', String(this.pid)], {
      encoding: 'utf8',
    }).trim();
    return [
      ...execFileSync('ps', ['-e', '-o', 'pidns=,pid=,stat=,args='], { encoding: 'utf8' }).matchAll(
        /^ *(\d+) +(\d+) (\S+) +(.*)$/gm,
      ),
    ]
      .filter(([, own]) => own === namespace)
      .map(([, , pid, state, title]) => ({ pid: Number(pid), state, title }));
  }
}

/** Leaves a host with no `node` on any PATH, and an empty cache, until the test ends. */
export function removeNode(host) {
  const found = process.env.PATH.split(':').map((directory) => join(directory, 'node'));
  const nodes = new Set(
    [process.execPath, ...found].filter((path) => existsSync(path)).map((path) => realpathSync(path)),
  );
  const each = (command) => [...nodes].map((path) => `${command} '${path}'`).join('; ');
  host.run(each('mount --bind /dev/null'));
  onTestFinished(() => void host.run(`${each('umount --lazy')}; rm -f /run/waitgraph/node-*`));
}

/** Hosts alpha and beta on a switch, each with an sshd. Beta's clock is an hour ahead. `ssh` on the PATH reaches them. */
export function useHosts() {
  const network = {};
  skipUnless(mayMakeHosts, 'namespaces need root');
  needsPrograms(...PROGRAMS);
  if (!canMakeHosts) return network;
  const directory = mkdtempSync(join(tmpdir(), 'wg-hosts-'));
  const file = (name) => join(directory, name);
  const { PATH } = process.env;
  let hub;

  beforeAll(async () => {
    hub = await new Host().start();
    hub.run('ip link add hub type bridge; ip link set hub up');
    const ownEnd = `wg${process.pid}`;
    execFileSync('sh', [
      '-ec',
      `ip link add ${ownEnd} type veth peer name outside netns ${hub.pid}; ip address add ${SUBNET}.1/24 dev ${ownEnd}; ip link set ${ownEnd} up`,
    ]);
    hub.run('ip link set outside master hub up');
    for (const name of ['user', 'host'])
      execFileSync('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', file(name)]);

    for (const [index, name] of ['alpha', 'beta'].entries()) {
      const host = (network[name] = await new Host().start());
      Object.assign(host, {
        name,
        address: `${SUBNET}.${index + 2}`,
        setLink: (state) => hub.run(`ip link set ${name} ${state}`),
      });
      if (name === 'beta')
        host.env = {
          LD_PRELOAD: LIBFAKETIME,
          FAKETIME: '+1h',
          DONT_FAKE_MONOTONIC: '1',
          FAKETIME_DISABLE_SHM: '1',
          NO_FAKE_STAT: '1',
        };
      execFileSync('ip', [
        'link',
        'add',
        'eth0',
        'netns',
        String(host.pid),
        'type',
        'veth',
        'peer',
        'name',
        name,
        'netns',
        String(hub.pid),
      ]);
      hub.run(`ip link set ${name} master hub up`);
      host.run(`ip address add ${host.address}/24 dev eth0; ip link set eth0 up`);
      const env = Object.entries({
        ...host.env,
        PATH: `${dirname(process.execPath)}:${PATH}`,
        XDG_CACHE_HOME: '/run',
      });
      const settings = [
        `ListenAddress ${host.address}`,
        `HostKey ${file('host')}`,
        `AuthorizedKeysFile ${file('user.pub')}`,
        'StrictModes no',
        'PasswordAuthentication no',
        `SetEnv ${env.map(([key, value]) => `"${key}=${value}"`).join(' ')}`,
      ];
      writeFileSync(file(`${name}.conf`), `${settings.join('\n')}\n`);
      host.run(`${SSHD} -f ${file(`${name}.conf`)}`);
      appendFileSync(file('known_hosts'), `${host.address} ${readFileSync(file('host.pub'), 'utf8')}`);
      appendFileSync(file('config'), `Host ${name}\n  HostName ${host.address}\n`);
    }
    // Its key is not known under this name.
    appendFileSync(
      file('config'),
      `Host stranger\n  HostName ${network.alpha.address}\n  HostKeyAlias stranger\n`,
    );
    appendFileSync(
      file('config'),
      `Host *\n  IdentityFile ${file('user')}\n  UserKnownHostsFile ${file('known_hosts')}\n`,
    );
    const ssh = execFileSync('sh', ['-c', 'command -v ssh'], { encoding: 'utf8' }).trim();
    writeFileSync(file('ssh'), `#!/bin/sh\nexec ${ssh} -F ${file('config')} "$@"\n`, { mode: 0o755 });
    process.env.PATH = `${directory}:${PATH}`;
    for (const name of ['alpha', 'beta'])
      await vi.waitFor(() => execFileSync('ssh', [name, 'true'], { stdio: 'pipe' }), 10_000);
  });

  afterAll(() => {
    process.env.PATH = PATH;
    for (const host of [hub, network.alpha, network.beta]) host?.keeper.stdin.end();
    rmSync(directory, { recursive: true });
  });
  return network;
}

/** Runs each instance of a scratch server on the host that `hostOf` gives for its directory's name. */
const onHosts = (Server) =>
  class extends Server {
    hostAt = new Map();

    run(program, flags) {
      const host = this.hostOf(flags[flags.indexOf('-D') + 1].split('/').at(-1));
      const log = openSync(join(this.directory, 'log'), 'a');
      const user = ['-S', String(this.user.uid), '-G', String(this.user.gid), `--wdns=${this.directory}`];
      const env = Object.entries(program === 'postgres' ? host.env : {}).map((pair) => pair.join('='));
      const child = spawn(
        'nsenter',
        [...host.enter, ...user, 'env', ...env, join(this.programs, program), ...flags],
        { env: this.env, stdio: ['ignore', log, log] },
      );
      closeSync(log);
      // nsenter passes no signal on.
      child.kill = (signal) => process.kill(childrenOf(child.pid)[0].pid, signal);
      this.running.add(child.on('exit', () => this.running.delete(child)));
      return child;
    }

    configure(name, settings) {
      const host = this.hostOf(name);
      this.hostAt.set(settings.port, host);
      super.configure(name, { ...settings, listen_addresses: host.address });
      const rules = join(this.directory, name, 'pg_hba.conf');
      if (existsSync(rules)) appendFileSync(rules, `host all all ${SUBNET}.0/24 md5\n`);
    }

    uri(database, port = this.port) {
      return super.uri(database, port).replace('127.0.0.1', this.hostAt.get(port).address);
    }

    connect(config = {}) {
      return super.connect({ host: this.hostAt.get(config.port ?? this.port).address, ...config });
    }

    async remove() {
      const ends = [...this.running].map((child) => once(child, 'exit'));
      for (const child of this.running) child.kill('SIGQUIT');
      await Promise.all(ends);
      await super.remove();
    }
  };

export const postgresOn = (host, programs) =>
  Object.assign(new (onHosts(ScratchPostgres))(programs), { hostOf: () => host });

/** The coordinator and seg0 on alpha, and the other segments on beta. */
export function greenplumOn({ alpha, beta }, programs) {
  class Spread extends onHosts(ScratchGreenplum) {
    hostOf = (name) => (name === 'coordinator' || name === 'seg0' ? alpha : beta);

    create(member) {
      const { name: host, address } = this.hostOf(member.name);
      return super.create(Object.assign(member, { host, address }));
    }
  }
  return new Spread(programs);
}
