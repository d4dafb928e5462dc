import { expect, onTestFinished, test } from 'vitest';
import { Webhook, WEBHOOK_LIMITS } from '../../dist/collector/watch/webhook.js';
import { startWebhook } from '../support/watching.js';

async function start(answer, limits) {
  const { posts, url } = await startWebhook(answer);
  const warnings = [];
  const webhook = new Webhook(url.replace('//', '//me:pw@'), (text) => warnings.push(text), {
    ...WEBHOOK_LIMITS,
    firstPauseMillis: 1,
    ...limits,
  });
  onTestFinished(() => webhook.close());
  const post = (...values) => values.forEach((value) => webhook.post(JSON.stringify(value)));
  return { webhook, posts, post, warnings, bodies: () => posts.map(({ body }) => body) };
}

test.for([
  ['seconds', () => '1'],
  ['a date', () => new Date(Date.now() + 2500).toUTCString()],
])('events keep their order through a Retry-After in %s', async ([, after]) => {
  const { posts, post, bodies, warnings } = await start((nth) =>
    nth === 1 ? [429, { 'retry-after': after() }] : [nth === 2 ? 503 : 204],
  );
  post(1, 2, 3);
  await expect.poll(bodies).toEqual([1, 1, 1, 2, 3]);
  expect(posts[1].at - posts[0].at).toBeGreaterThan(990);
  expect(posts[0].request.headers).toMatchObject({
    'content-type': 'application/json',
    authorization: `Basic ${btoa('me:pw')}`,
  });
  expect(warnings).toEqual(['the webhook fails: HTTP status 429', 'the webhook works again']);
});

test.for([
  [500, [1, 1, 1, 2, 2, 2]],
  [404, [1, 2]],
  [307, [1, 2]],
])('it gives up on status %i', async ([status, expected]) => {
  const { webhook, post, bodies } = await start(() => [status, { location: '/elsewhere' }], { tries: 3 });
  post(1, 2);
  await expect.poll(() => webhook.dropped).toBe(2);
  expect(bodies()).toEqual(expected);
});

test.for([{ queuedEvents: 2 }, { queuedBytes: 2 }])(
  'behind a silent endpoint it keeps the newest events, within %o',
  async (limit) => {
    const { webhook, post, bodies } = await start((nth) => nth > 1 && [200], {
      ...limit,
      answerMillis: 2000,
    });
    post(1, 2, 3, 4, 5);
    expect(webhook.dropped).toBe(2);
    await expect.poll(() => [...new Set(bodies())]).toEqual([1, 4, 5]);
  },
);

test('a silent endpoint does not hold up the end', async () => {
  const { webhook, post, warnings } = await start(() => undefined, { answerMillis: 600_000, exitMillis: 10 });
  post(1, 2);
  await webhook.close();
  expect(warnings.at(-1)).toBe('the webhook did not get 2 events');
});
