import { setTimeout as sleep } from 'node:timers/promises';
import { sample } from './postgres-locks.js';
import type { Actor, Sample, Stage } from './stage.js';

/** Runs `turn` again and again in each of these sessions, until the stage closes or its server goes. */
export async function keepBusy(
  stage: Stage,
  clients: number,
  application: string,
  turn: (actor: Actor, client: number) => Promise<unknown>,
): Promise<Actor[]> {
  const actors: Actor[] = [];
  while (actors.length < clients) actors.push(await stage.actor(application));
  for (const [client, actor] of actors.entries()) {
    actor.isBusy = true;
    void (async () => {
      for (;;) await turn(actor, client);
    })().catch(() => (actor.isBusy = false));
  }
  return actors;
}

export const HOT_ROW: Sample = sample(
  'hot-row',
  'contended',
  '40 clients take turns on one row: the queue moves, and never drains',
  async (stage) => {
    const [a] = await keepBusy(stage, 40, 'checkout', async (actor) => {
      await actor.run('begin', 'update t set v = v + 1 where id = 1');
      await sleep(150);
      await actor.run('commit');
    });
    await stage.until(
      "select from pg_stat_activity where wait_event_type = 'Lock' and now() - query_start > '2s'",
    );
    return { a: a! };
  },
);
