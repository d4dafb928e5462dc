import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const PAGES = [
  'README.md',
  ...readdirSync(join(ROOT, 'docs'), { recursive: true })
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];

const proseOf = (file) => readFileSync(file, 'utf8').replace(/^ *```[^]*?^ *```/gm, '');

/** As GitHub makes them, which numbers a heading that is repeated. */
function anchorsOf(file) {
  const slugs = [...proseOf(file).matchAll(/^#+ (.+)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, index) => {
    const earlier = slugs.slice(0, index).filter((other) => other === slug).length;
    return earlier > 0 ? `${slug}-${earlier}` : slug;
  });
}

function relativeLinksOf(file) {
  const text = proseOf(file).replace(/`[^`\n]*`/g, '');
  return [...text.matchAll(/\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)/gm)]
    .map(([, inline, reference]) => inline ?? reference)
    .filter((link) => !URL.canParse(link));
}

function resolves(link, from) {
  const [path, anchor] = link.split('#').map(decodeURIComponent);
  const target = path ? resolve(dirname(from), path) : from;
  return existsSync(target) && (anchor === undefined || anchorsOf(target).includes(anchor));
}

test.each(PAGES)('every relative link and anchor in %s resolves', (page) => {
  const file = join(ROOT, page);
  expect(relativeLinksOf(file).filter((link) => !resolves(link, file))).toEqual([]);
});

test('the README links to every page', () => {
  expect(relativeLinksOf(join(ROOT, 'README.md'))).toEqual(expect.arrayContaining(PAGES.slice(1)));
});
