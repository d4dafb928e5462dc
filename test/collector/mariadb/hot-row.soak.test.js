import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { withMonitor } from '../../../dist/collector/watch/with-monitor.js';
import { SET_UPS, useMariadb } from '../../support/mariadb.js';

describe.for(Object.keys(SET_UPS))('with %s', (setUp) => {
  const world = useMariadb(SET_UPS[setUp]);

  test('a hot row is contended, and nobody is its root or is to be ended', async () => {
    let isOver = false;
    onTestFinished(() => void (isOver = true));
    const take = async () => {
      const actor = await world.stage.session();
      while (!isOver)
        await actor.run('BEGIN', 'UPDATE orders SET total = 1 WHERE id = 1', 'DO SLEEP(0.1)', 'COMMIT');
    };
    for (let count = 0; count < 25; count++) take().catch(() => undefined);
    await sleep(2500);
    const { findings } = await withMonitor([world.stage.uri], {}, (monitor) => monitor.snapshot());
    expect(findings).toMatchObject([
      {
        kind: 'contended',
        roots: [],
        queue: { object: expect.stringMatching(/^rows of table \w+\.orders$/) },
      },
    ]);
    expect(findings[0].remedies.flatMap(({ commands }) => commands)).toEqual([]);
  });
});
