import { execFileSync, spawnSync } from 'node:child_process';
import {
  appendFileSync,
  chmodSync,
  existsSync,
  mkdtempSync,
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
import { buildLibrary } from './internals.js';
import { Host, mayMakeNamespaces, onHosts } from './namespaces.js';
import { needsPrograms, skipUnless } from './servers.js';

const SSHD = '/usr/sbin/sshd';
/** From the range that is set aside for tests of networks. */
const SUBNET = `198.18.${process.pid % 250}`;
const PROGRAMS = ['ssh', SSHD, 'ip', 'nft', 'gcc'];
export const canMakeHosts =
  mayMakeNamespaces &&
  PROGRAMS.every((name) => spawnSync('sh', ['-c', 'command -v "$0"', name]).status === 0);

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
  skipUnless(mayMakeNamespaces, 'namespaces need root');
  needsPrograms(...PROGRAMS);
  if (!canMakeHosts) return network;
  const directory = mkdtempSync(join(tmpdir(), 'wg-hosts-'));
  const file = (name) => join(directory, name);
  const { PATH } = process.env;
  let hub;

  beforeAll(async () => {
    // The servers load it, and they do not run as root.
    chmodSync(directory, 0o711);
    const hourAhead = buildLibrary('hour-ahead', directory);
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
      if (name === 'beta') host.env = { LD_PRELOAD: hourAhead };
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
