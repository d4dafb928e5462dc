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

test('the page of every sample has its verdict, and a graph that can be read', async () => {
  for (const { name, finding } of SAMPLES) {
    const verdict = judgeLooks(readCapture(name));
    const page = await open(report(verdict, { format: 'html' }));
    expect(await page.textContent('h1')).toContain(verdict.findings[0]?.summary ?? 'Nothing is stuck');
    expect([name, (await page.locator('.box').count()) > 1, await misfits(page)]).toEqual([
      name,
      finding !== null,
      [],
    ]);
  }
});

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

test('an export shows the worst moment of a recording, or the one asked for, and lists the rest', async () => {
  const path = recordLooks(looksOf(['lock-queue', 20], ['motion-deadlock', 20], ['idle-transaction', 20]));
  const page = await printed('export', path);
  expect(await page.textContent('h1')).toContain('Motion deadlock');
  const counts = await Promise.all(
    ['.box.root', '.arrow.cycle', '.bar', '#episodes tr'].map((part) => page.locator(part).count()),
  );
  expect(counts).toEqual([9, 4, 20, 2]);
  const earlier = await printed('export', path, '--at', '+10s');
  expect([await earlier.textContent('.badge'), await earlier.locator('.bar').count()]).toEqual(['STUCK', 6]);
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

test('a queue of 2,000 is drawn in part, and says so', async () => {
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
  expect(await page.textContent('figcaption')).toContain('1997 more processes are not drawn');
  expect(await misfits(page)).toEqual([]);
});
