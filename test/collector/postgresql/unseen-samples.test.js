import { expect, test } from 'vitest';
import { UNSEEN_SAMPLES } from '../../../dist/samples/postgres-unseen.js';
import { report } from '../../../dist/tui/reports/formats.js';
import { ANSWERS } from '../../support/answers.js';
import { shapes, snapshot, usePostgres, withSqlAlone } from '../../support/servers.js';

const world = usePostgres();
const stage = (name) => UNSEEN_SAMPLES.find((sample) => sample.name === name).stage(world.stage);
const NAMES = UNSEEN_SAMPLES.map(({ name }) => name);

test.for(NAMES)(
  '%s gets the right answer, with SQL alone too, and its first command ends it',
  async (name) => {
    const actors = await stage(name);
    const verdict = await snapshot(world.stage.uris);
    expect(shapes(verdict, actors)).toEqual(ANSWERS[name]);
    expect(verdict.blindSpots).toEqual([]);
    expect(shapes(await withSqlAlone(world.stage.uris), actors)).toEqual(ANSWERS[name]);

    const [finding] = verdict.findings;
    if (finding.kind === 'deadlock') expect(finding.engineResponse).toBe('PostgreSQL will not detect this.');
    const [{ server, text }] = finding.remedies.find(({ commands }) => commands.length > 0).commands;
    const target = [world.server, ...world.server.companions].findLast(({ port }) =>
      server.endsWith(`:${port}`),
    );
    const client = await target.connect();
    await client.query(text).finally(() => client.end());
    const stillStuck = async () =>
      (await snapshot(world.stage.uris)).findings.flatMap(({ blocked, cycle }) => [...blocked, ...cycle]);
    // The next commit waits for the absent standby in its turn.
    await expect.poll(async () => (await stillStuck()).length).toBe(name === 'absent-standby' ? 1 : 0);
  },
);

test('an inferred edge is marked in every format, and an observed one in none', async () => {
  await stage('dblink');
  const [seen, guessed] = [await snapshot(world.stage.uri), await withSqlAlone(world.stage.uri)];
  for (const format of ['text', 'json', 'dot', 'mermaid']) {
    expect(await report(guessed, { format })).toContain('inferred');
    expect(await report(seen, { format })).not.toContain('inferred');
  }
});
