import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, TestRunner } from 'vitest';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { startWaitgraph, temporaryDirectory } from './cli.js';
import { isInstalled } from './servers.js';

export function rulesFile(rules) {
  const path = join(temporaryDirectory(), 'guard.json');
  writeFileSync(path, typeof rules === 'string' ? rules : JSON.stringify(rules));
  return path;
}

/** Returns once it has taken its first look. */
export async function startWatch(args, env) {
  const { child, output, ended } = startWaitgraph(['watch', '--format=json', ...args], env);
  const stop = () => (child.kill('SIGTERM'), ended);
  onTestFinished(stop);
  await expect.poll(() => output.stderr).toContain('watching');
  const events = () => output.stdout.split('\n').slice(0, -1).map(JSON.parse);
  return {
    child,
    output,
    stop,
    events,
    story: () => events().map((one) => `${one.event} ${one.status ?? one.outcome}`),
  };
}

/** `answer` gives the status, headers and body for each post, or nothing to leave it unanswered. */
export async function startWebhook(answer = () => [200]) {
  const posts = [];
  const server = createServer(async (request, response) => {
    posts.push({ body: JSON.parse(await text(request)), at: performance.now(), request });
    const head = answer(posts.length);
    if (head) response.writeHead(head[0], head[1]).end(head[2]);
  }).listen(0, '127.0.0.1');
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, 'listening');
  return { posts, url: `http://127.0.0.1:${server.address().port}/hooks/s3cr3t` };
}

export const scrape = async (port) => (await fetch(`http://127.0.0.1:${port}/metrics`)).text();

/** Watches until the metrics have this series. Prometheus must then fire the shipped alert, if they stay as they are. */
export async function expectAlert(server, alert, series, cause) {
  const port = await freePort();
  const watcher = await startWatch([server, '--stuck-after=500ms', '--metrics', port]);
  if (cause) {
    await expect.poll(() => scrape(port)).toMatch(/^waitgraph_up{.*} 1$/m);
    await cause();
  }
  let page;
  await expect.poll(async () => (page = await scrape(port))).toMatch(series);
  TestRunner.getCurrentTest().context.skip(!isInstalled('promtool'), 'not installed: promtool');
  const input_series = [...page.matchAll(/^(waitgraph_\w+{.*}) (\S+)$/gm)].map(([, name, value]) => ({
    series: name,
    values: `${value}+0x20`,
  }));
  const firing = {
    expr: `count(ALERTS{alertname="${alert}", alertstate="firing"})`,
    eval_time: '15m',
    exp_samples: [{ value: 1 }],
  };
  const rules = fileURLToPath(new URL('../../deploy/prometheus-rules.yml', import.meta.url));
  const cases = rulesFile({
    rule_files: [rules],
    tests: [{ interval: '1m', input_series, promql_expr_test: [firing] }],
  });
  expect(spawnSync('promtool', ['test', 'rules', cases], { encoding: 'utf8' })).toMatchObject({ status: 0 });
  return watcher;
}

/** The sum of a metric's series, or undefined if it has none. */
export function valueOf(page, name) {
  const lines = page.split('\n').filter((line) => /^\w+/.exec(line)?.[0] === name);
  return lines.length > 0 ? lines.reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0) : undefined;
}

/** A forgotten transaction, a migration behind it, and readers behind the migration. */
export async function stageOutage(stage, { table = 't', application = 'migrate', readers = 3, config } = {}) {
  await stage.admin.query(`create table if not exists ${table} (a text); grant all on ${table} to public`);
  const holder = await stage.session('report', 'begin', `select from ${table}`);
  const migration = await stage.actor(application, config);
  const waiters = await Promise.all(Array.from({ length: readers }, () => stage.actor('web')));
  const begin = async () => {
    await migration.block(`begin; lock ${table}; commit`);
    for (const reader of waiters) await reader.block(`select from ${table} where a = 'private'`);
  };
  return { holder, migration, readers: waiters, begin };
}
