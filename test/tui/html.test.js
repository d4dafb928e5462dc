import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { captureFile, judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { report } from '../../dist/tui/reports/formats.js';
import { waitgraph } from '../support/cli.js';
import { looksOf, recordLooks, temporaryFile } from '../support/recordings.js';
import { needsPrograms } from '../support/servers.js';

needsPrograms('chromium-headless-shell');
let browser;
afterAll(() => browser?.close());

/** Fails the test if the page asks for anything else, or logs anything, as a refusal by its own policy does. */
async function open(html) {
  browser ??= await chromium.launch({
    executablePath: execFileSync('sh', ['-c', 'command -v chromium-headless-shell'], {
      encoding: 'utf8',
    }).trim(),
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

const NIGHT = fileURLToPath(new URL('../logs/night.log', import.meta.url));
const PAGES = {
  'a motion deadlock': ['report', captureFile('motion-deadlock')],
  'a look at a motion deadlock': ['snapshot', '--from', captureFile('motion-deadlock')],
  'a look at a lock queue': ['snapshot', '--from', captureFile('lock-queue')],
  'a busy pool': ['report', captureFile('busy-pool')],
  'a log': ['report', NIGHT],
};

function savedLog(text) {
  const path = temporaryFile('server.log');
  writeFileSync(path, text);
  return path;
}

/** Runs in the page. What reaches past the window, labels of an axis that touch, and cells with no room. */
function cutOff() {
  const { document, innerWidth } = globalThis;
  const shown = (selector) =>
    [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  const outside = shown('body *:not(defs *)').filter((element) => {
    const { left, right } = element.getBoundingClientRect();
    return left < 0 || right > innerWidth;
  });
  const touching = shown('.ticks span').filter((label, index, labels) => {
    const [own, next] = [label, labels[index + 1]].map((each) => each?.getBoundingClientRect());
    return next?.top === own.top && next.left < own.right + 2;
  });
  const squeezed = shown('#timeline .length').filter(
    ({ offsetWidth, offsetHeight }) => offsetHeight > 2 * offsetWidth,
  );
  return [...outside, ...touching, ...squeezed].map(({ outerHTML }) => outerHTML.slice(0, 80));
}

/** Runs in the page. The text whose contrast is below the 4.5 of WCAG AA. */
function tooFaint() {
  const { document, getComputedStyle } = globalThis;
  const luminance = (colour) =>
    colour
      .match(/[\d.]+/g)
      .slice(0, 3)
      .map((value) => (value / 255 <= 0.04045 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4))
      .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0);
  const behind = (element) => {
    if (element.matches('.box')) return getComputedStyle(element.querySelector('rect')).fill;
    const { backgroundColor } = getComputedStyle(element);
    return backgroundColor === 'rgba(0, 0, 0, 0)' ? behind(element.parentElement) : backgroundColor;
  };
  return [...document.querySelectorAll('body *:not(style, title)')]
    .filter(({ childNodes }) => [...childNodes].some((node) => node.nodeType === 3 && node.data.trim()))
    .filter((element) => {
      const { color, fill } = getComputedStyle(element);
      const pair = [element.matches('text') ? fill : color, behind(element)].map(luminance);
      return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05) < 4.5;
    })
    .map(({ outerHTML }) => outerHTML.slice(0, 80));
}

test.for(Object.keys(PAGES))(
  'the page of %s fits any window, and can be read in light and dark',
  async (name) => {
    const page = await printed(...PAGES[name]);
    for (const width of [360, 720, 1280]) {
      await page.setViewportSize({ width, height: 700 });
      expect.soft(await page.evaluate(cutOff), `${width} wide`).toEqual([]);
    }
    for (const colorScheme of ['light', 'dark']) {
      await page.emulateMedia({ colorScheme });
      expect.soft(await page.evaluate(tooFaint), colorScheme).toEqual([]);
    }
  },
);

test("a motion deadlock's graph has each process's pid, and is also a list where it is too small to read", async () => {
  const [{ roots }] = judgeLooks(readCapture('motion-deadlock')).findings;
  const page = await printed(...PAGES['a motion deadlock']);
  for (const part of ['#graph-1', '.graph-list']) {
    const text = await page.textContent(part);
    expect(roots.filter(({ backend }) => !text.includes(`pid ${backend.pid}`))).toEqual([]);
  }
  expect(await page.isVisible('.graph-list')).toBe(false);
  await page.setViewportSize({ width: 360, height: 700 });
  expect([await page.isVisible('.graph-list'), await page.locator('.in-cycle').count()]).toEqual([true, 4]);
});

test("a pool's outage fills the chart, and its clients are one box", async () => {
  const page = await printed('report', captureFile('full-pool'));
  expect(await page.locator('#chart rect[height="100"]:not(.gap)').count()).toBe(120);
  expect(await page.textContent('#chart')).toContain('from 0 to 30');
  expect(await page.locator('.box').allTextContents()).toContainEqual(expect.stringMatching(/^30 clients/));
});

test('the chart of a long period has the height of a short queue, and many times', async () => {
  const text = `${readFileSync(NIGHT, 'utf8')}2026-12-31 14:30:00.000 UTC [1] LOG:  checkpoint starting: time\n`;
  const page = await printed('report', savedLog(text));
  expect(await page.textContent('#chart')).toContain('from 0 to 7');
  expect(await page.locator('.levels span').allTextContents()).toEqual(['0', '2', '4', '6', '8']);
  expect(await page.locator('#chart .ticks span').allTextContents()).toEqual(
    expect.arrayContaining(['11:40', '12:00', '12:20', '13:00', '13:40', '14:20']),
  );
});

test('the keyboard is shown by a thick ring, which stands clear of what it is on', async () => {
  const page = await printed(...PAGES['a log']);
  await page.keyboard.press('Tab');
  const ring = await page.locator(':focus').evaluate((link) => {
    const { outlineStyle, outlineWidth, outlineOffset } = globalThis.getComputedStyle(link);
    return [outlineStyle, outlineWidth, outlineOffset];
  });
  expect(ring).toEqual(['solid', '3px', '2px']);
});

test('a logged application keeps its brackets, and [unknown] is none', async () => {
  const text = readFileSync(NIGHT, 'utf8')
    .replaceAll('app=web', 'app=[unknown]')
    .replaceAll('app=migrate', 'app=job[7]');
  const shown = await (await printed('report', savedLog(text))).textContent('body');
  expect(shown).not.toContain('[unknown');
  expect(shown).toContain('(job[7])');
});

test('those behind the first in line for a row are drawn as more, so that the counts add up', async () => {
  const looks = readCapture('row-lock');
  for (const { backends, locks } of looks.flatMap(({ instances }) => instances)) {
    const { pid: behind } = locks.find(({ granted, type }) => !granted && type === 'tuple');
    const waiters = backends.filter(({ waitEvent }) => waitEvent?.type === 'Lock');
    for (const waiter of waiters) Object.assign(waiter, { application: 'web', query: 'update t set v = 1' });
    const own = locks.filter(({ pid, type }) => pid === behind && /relation|tuple/.test(type));
    for (let pid = 5_000_000; pid < 5_000_028; pid++) {
      backends.push({ ...waiters.find((waiter) => waiter.pid === behind), pid });
      locks.push(...own.map((lock) => ({ ...lock, pid })));
    }
  }
  const page = await printed('report', recordLooks(looks));
  expect(await page.textContent('.timeline')).toContain('30 sessions (web)');
  expect(await page.textContent('#graph-1')).toContain('29 more sessions (web)');
});
