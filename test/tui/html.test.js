import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { captureFile, judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { report } from '../../dist/tui/reports/formats.js';
import { waitgraph } from '../support/cli.js';
import { looksOf, recordLooks, temporaryFile } from '../support/recordings.js';
import { needsPrograms } from '../support/servers.js';

needsPrograms('chromium');
let browser;
afterAll(() => browser?.close());

/** Fails the test if the page asks for anything else, or logs anything, as a refusal by its own policy does. */
async function open(html) {
  browser ??= await chromium.launch({
    executablePath: execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim(),
    args: ['--disable-gpu', '--disable-quic'],
  });
  const path = temporaryFile('page.html');
  writeFileSync(path, html);
  const page = await browser.newPage();
  const noise = [];
  for (const event of ['request', 'console', 'dialog', 'pageerror']) page.on(event, () => noise.push(event));
  await page.goto(pathToFileURL(path).href);
  onTestFinished(async () => {
    await page.close();
    expect(noise).toEqual(['request']);
  });
  return page;
}

const printed = async (...args) => open((await waitgraph([...args, '--format', 'html'])).stdout);

/** Boxes whose text spills out, or that cover another. */
const misfits = (page) =>
  page.locator('.box').evaluateAll((boxes) => {
    const frames = boxes.map((box) => box.querySelector('rect').getBoundingClientRect());
    const cross = (a, b) =>
      a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes
      .filter(
        (box, index) =>
          box.getBoundingClientRect().width > frames[index].width + 3 ||
          frames.some((other) => cross(frames[index], other)),
      )
      .map((box) => box.textContent);
  });

test.for(SAMPLES)(
  'the page of $name has its verdict, and a graph that can be read',
  async ({ name, finding }) => {
    const verdict = judgeLooks(readCapture(name));
    const page = await open(report(verdict, { format: 'html' }));
    expect(await page.textContent('h1')).toContain(verdict.findings[0]?.summary ?? verdict.headline);
    expect([(await page.locator('.box').count()) > 1, await misfits(page)]).toEqual([finding !== null, []]);
  },
);

test('a lock queue has its root on top, a timeline and the remedy', async () => {
  const page = await printed('snapshot', '--from', captureFile('lock-queue'));
  const [root, next] = await Promise.all(
    [0, 1].map((index) => page.locator('.box').nth(index).boundingBox()),
  );
  expect(root.y).toBeLessThan(next.y);
  expect(await page.textContent('.box.root')).toContain('is idle in a transaction');
  expect(await page.locator('.bar').count()).toBe(6);
  expect(await page.textContent('li')).toMatch(
    /^Cancel pid \d+, which the others are queued behind\. Frees 1 session\./,
  );
});

test('a report opens with a chart, whose marks lead to the incidents in the order of their cost', async () => {
  const path = recordLooks(looksOf(['lock-queue', 68], ['motion-deadlock', 15]));
  const page = await printed('report', path);
  expect(await page.textContent('h1')).toMatch(
    /^2 incidents cost \d+ session-seconds: 1 blocked and 1 deadlock/,
  );
  expect(await page.locator('body > :nth-child(3) rect.Lock').count()).toBeGreaterThan(90);
  expect(await page.textContent('#incident-1')).toContain('is idle in a transaction');
  expect(await page.textContent('body')).not.toMatch(/pg_(cancel|terminate)_backend/);
  await page.click('.marks a:text("2")');
  expect(await page.textContent(':target h2')).toContain('Motion deadlock');
  const counts = ['.box.root', '.arrow.cycle', '.track'].map((part) =>
    page.locator(`:target ${part}`).count(),
  );
  expect([await Promise.all(counts), await misfits(page)]).toEqual([[9, 4, 1], []]);
  await page.setViewportSize({ width: 360, height: 700 });
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(360);
});

test("an export is the report's page, with the moment that is asked for", async () => {
  const path = recordLooks(looksOf(['lock-queue', 20], ['motion-deadlock', 20]));
  const [exported, reported] = await Promise.all(
    ['export', 'report'].map((command) => waitgraph([command, path, '--format', 'html'])),
  );
  expect(exported).toEqual(reported);
  const page = await printed('export', path, '--at', '+10s');
  expect([await page.textContent('#moment .badge'), await page.locator('#moment .bar').count()]).toEqual([
    'STUCK',
    6,
  ]);
});

test('with the plan of the hung query, it names the nodes of the motions', async () => {
  const plan = fileURLToPath(new URL('../plans/hangs-subplan-motion.txt', import.meta.url));
  const page = await printed('snapshot', '--from', captureFile('motion-deadlock'), '--plan', plan);
  expect(await page.textContent('pre')).toMatch(/motion 2, line \d+: Redistribute Motion/);
});

test("users' text stays text", async () => {
  const hostile = `</pre></text></title>"'><script>alert(1)</script><img src=x>&amp;\x1b[31m漢字`;
  const looks = readCapture('lock-queue');
  for (const { backends, locks } of looks.flatMap(({ instances }) => instances)) {
    for (const backend of backends)
      Object.assign(backend, { query: `select '${hostile}'`, application: hostile });
    for (const lock of locks) lock.object = hostile;
  }
  const page = await open(report(judgeLooks(looks), { format: 'html', keepLiterals: true }));
  expect(await page.locator('script, img').count()).toBe(0);
  for (const part of ['h1', '#timeline', '#sessions pre'])
    expect(await page.textContent(part)).toContain(hostile.replace('\x1b', '\\x1b'));
  expect(await misfits(page)).toEqual([]);
});

test('a queue of 2,000 is folded', async () => {
  const looks = readCapture('lock-queue');
  for (const { backends, locks } of looks.flatMap(({ instances }) => instances)) {
    const wanted = locks.find(({ granted, mode }) => !granted && mode === 'AccessShareLock');
    const waiter = backends.find(({ pid }) => pid === wanted.pid);
    for (let pid = 5_000_000; pid < 5_002_000; pid++) {
      backends.push({ ...waiter, pid });
      locks.push({ ...wanted, pid });
    }
  }
  const page = await open(report(judgeLooks(looks), { format: 'html' }));
  expect(await page.locator('.box').allTextContents()).toEqual([
    expect.stringContaining('is idle'),
    expect.stringContaining('AccessExclusiveLock'),
    expect.stringMatching(/^2001 sessions/),
  ]);
  expect(await misfits(page)).toEqual([]);
});
