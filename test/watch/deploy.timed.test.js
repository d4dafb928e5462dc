import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect, onTestFinished, test } from 'vitest';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { temporaryDirectory } from '../support/cli.js';
import { needsPrograms, usePostgres } from '../support/servers.js';
import { rulesFile, stageOutage, startWatch, startWebhook } from '../support/watching.js';

const shipped = (name) => fileURLToPath(new URL(`../../deploy/${name}`, import.meta.url));

describe('systemd', () => {
  needsPrograms('systemd-analyze');
  test('accepts the unit', () => {
    const { status, stderr } = spawnSync('systemd-analyze', ['verify', shipped('waitgraph.service')], {
      encoding: 'utf8',
    });
    expect([status, stderr.match(/.*waitgraph.*/g)]).toEqual([0, null]);
  });
});

/** On loopback. JSON is YAML too. */
async function startDaemon(program, config, argsFor) {
  const [directory, address] = [temporaryDirectory(), `127.0.0.1:${await freePort()}`];
  const file = join(directory, 'config.yml');
  writeFileSync(file, JSON.stringify(config));
  const child = spawn(
    program,
    [`--config.file=${file}`, `--web.listen-address=${address}`, ...argsFor(directory)],
    { stdio: 'ignore' },
  );
  const exit = once(child, 'exit');
  onTestFinished(() => (child.kill('SIGKILL'), exit));
  await expect
    .poll(async () => (await fetch(`http://${address}/-/ready`)).ok, { timeout: 60_000 })
    .toBe(true);
  return address;
}

describe('Prometheus and Alertmanager', () => {
  needsPrograms('prometheus', 'prometheus-alertmanager');
  const world = usePostgres();

  test(
    'fire the shipped rules on a lock queue and on a stopped server, and clear them',
    { timeout: 300_000 },
    async () => {
      const stage = await world.stage.otherServer('primary');
      const [port, pager, chat] = [await freePort(), await startWebhook(), await startWebhook()];
      // The unit's own arguments, and those that give the other metrics.
      const unit = readFileSync(shipped('waitgraph.service'), 'utf8');
      const args = /^ExecStart=.* watch (.*) \$WAITGRAPH_OPTIONS$/m
        .exec(unit)[1]
        .replace('9464', port)
        .replace('${STATE_DIRECTORY}', temporaryDirectory());
      const guard = rulesFile([{ action: 'cancel', user: 'nobody' }]);
      await startWatch([
        stage.uri,
        ...args.split(' '),
        '--stuck-after=1s',
        '--guard',
        guard,
        '--webhook',
        chat.url,
      ]);
      const alertmanager = await startDaemon(
        'prometheus-alertmanager',
        {
          route: { receiver: 'pager', group_by: ['alertname'], group_wait: '0s', group_interval: '1s' },
          receivers: [{ name: 'pager', webhook_configs: [{ url: pager.url }] }],
        },
        (directory) => [`--storage.path=${directory}`, '--cluster.listen-address='],
      );
      const prometheus = await startDaemon(
        'prometheus',
        {
          global: { scrape_interval: '1s', evaluation_interval: '1s' },
          rule_files: [shipped('prometheus-rules.yml')],
          alerting: { alertmanagers: [{ static_configs: [{ targets: [alertmanager] }] }] },
          scrape_configs: [{ job_name: 'waitgraph', static_configs: [{ targets: [`127.0.0.1:${port}`] }] }],
        },
        (directory) => [`--storage.tsdb.path=${directory}/data`, '--rules.alert.resend-delay=1s'],
      );
      const pages = () => [
        ...new Set(pager.posts.map(({ body }) => `${body.status} ${body.commonLabels.alertname}`)),
      ];
      const story = [];
      const hears = (page) => expect.poll(pages, { timeout: 60_000 }).toEqual((story.push(page), story));

      const { holder, begin } = await stageOutage(stage);
      await begin();
      await hears('firing WaitgraphSessionsStuck');
      expect(pager.posts[0].body.commonAnnotations.summary).toBe(
        `Sessions are stuck on 127.0.0.1:${stage.server.port}.`,
      );
      await holder.run('commit');
      await hears('resolved WaitgraphSessionsStuck');
      await stage.server.shutDown();
      await hears('firing WaitgraphServerDown');
      await stage.server.resume();
      await hears('resolved WaitgraphServerDown');

      const { panels } = JSON.parse(readFileSync(shipped('grafana-dashboard.json'), 'utf8'));
      const queries = panels.flatMap(({ targets }) =>
        targets.map(({ expr }) => expr.replace('$server', '.*')),
      );
      const metricsOfRules = readFileSync(shipped('prometheus-rules.yml'), 'utf8').match(
        /waitgraph_\w+({\w+="[\w-]+"})?(?=[ [{])/g,
      );
      for (const query of [...queries, ...metricsOfRules]) {
        const series = async () =>
          (await (await fetch(`http://${prometheus}/api/v1/query?${new URLSearchParams({ query })}`)).json())
            .data.result;
        await expect.poll(series, { message: query }).not.toEqual([]);
      }
    },
  );
});
