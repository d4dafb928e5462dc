/** InnoDB gives the id 0 to every transaction that has only read, so its views do not say whose share lock is in the way. */
import { expect, test } from 'vitest';
import { freedBy, nextSecond, play, quickSnapshot, useMariadb } from '../../support/mariadb.js';

const world = useMariadb();
const share = (who, table = 'orders') => [
  `${who} BEGIN`,
  `${who} SELECT * FROM ${table} WHERE id = 1 LOCK IN SHARE MODE`,
];
const update = (who, table = 'orders') => `${who} UPDATE ${table} SET id = id WHERE id = 1`;
/** Its share lock on the row is listed under an id of its own. */
const WRITER = [...share('a'), update('a', 'customers')];
const ELSEWHERE = ['e BEGIN', 'e SELECT * FROM customers WHERE id = 5 LOCK IN SHARE MODE'];

const CASES = {
  'a reader that waits for another row': [
    [...WRITER, ...share('b'), update('c'), ...share('d', 'customers')],
    'ab',
    '',
  ],
  'a reader of another row': [[...WRITER, ...share('b'), ...ELSEWHERE, update('c')], 'abe', 'be'],
  'a reader that queues behind the waiter': [
    [...WRITER, ...share('b'), update('c'), ...share('d')],
    'ab',
    '',
  ],
  'a reader that queues ahead, and no reader that holds': [
    ['a BEGIN', update('a'), ...ELSEWHERE, ...share('b'), update('c')],
    'a',
    '',
  ],
};

const lettersOf = (actors, nodes) =>
  Object.keys(actors)
    .filter((letter) => nodes.some(({ backend }) => backend?.pid === actors[letter].pid))
    .sort()
    .join('');
const namedIn = (actors, { roots, suspects }) => [roots, suspects].map((nodes) => lettersOf(actors, nodes));

test.for(Object.keys(CASES))('every holder is named, and nobody else accused, beside %s', async (name) => {
  const [steps, roots, suspects] = CASES[name];
  const actors = await play(world.stage, steps);
  const [finding, other] = (await quickSnapshot(world.stage.uri)).findings;
  expect([...namedIn(actors, finding), other]).toEqual([roots, suspects, undefined]);
  const remedies = finding.remedies.filter(({ steps }) => steps.length > 0);
  for (const { steps } of remedies)
    expect(steps.filter(({ target }) => finding.suspects.includes(target))).toEqual([]);
  if (!remedies[0]) return expect(suspects).not.toBe('');
  const freed = await freedBy(world.stage, remedies[0], Object.values(actors));
  expect(freed.length).toBeGreaterThanOrEqual(remedies[0].frees);
});

test.for([
  ['a reader', share('b'), 'b'],
  ['a writer and a reader', [...WRITER, ...share('b')], 'ab'],
])('a transaction that began during the wait is no suspect beside %s', async ([, steps, roots]) => {
  const actors = await play(world.stage, [...steps, update('c')]);
  await nextSecond();
  Object.assign(actors, await play(world.stage, [...ELSEWHERE, update('f')]));
  const [finding, other] = (await quickSnapshot(world.stage.uri)).findings;
  expect([...namedIn(actors, finding), other]).toEqual([roots, '', undefined]);
  const freed = await freedBy(world.stage, finding.remedies[0], Object.values(actors));
  expect(freed.map(({ pid }) => pid)).toEqual([actors.c.pid, actors.f.pid]);
});

test('a later locker of a gap is still a suspect for a later insert', async () => {
  const lockGap = (who) => [`${who} BEGIN`, `${who} SELECT * FROM orders WHERE id = 3 LOCK IN SHARE MODE`];
  const insert = (who, id) => `${who} INSERT INTO orders (id) VALUES (${id})`;
  const actors = await play(world.stage, [...lockGap('a'), ...ELSEWHERE, insert('b', 2)]);
  await nextSecond();
  Object.assign(actors, await play(world.stage, [...lockGap('c'), insert('d', 4)]));
  const [finding] = (await quickSnapshot(world.stage.uri)).findings;
  expect(lettersOf(actors, finding.suspects)).toBe('ace');
});

test.for([
  ['alone', []],
  ['beside a writer', WRITER],
])('the hint for readers %s shows which of them has the row', async ([, steps]) => {
  const { stage } = world;
  const { b, e } = await play(stage, [...steps, ...share('b'), ...ELSEWHERE, update('c')]);
  const { hints } = (await quickSnapshot(stage.uri)).findings[0];
  expect(hints.join()).not.toContain('metadata_lock_info');
  const [[, [{ Status }]]] = await stage.admin.query(/SET GLOBAL .* STATUS;/.exec(hints.join())[0]);
  const tableOf = ({ pid }) =>
    new RegExp(`thread id ${pid},[^]*?RECORD LOCKS.*\\.\`(\\w+)\``).exec(Status)[1];
  expect([b, e].map(tableOf)).toEqual(['orders', 'customers']);
});

test('to end an inferred reader frees only the first of the writers behind it', async () => {
  const actors = await play(world.stage, [...share('b'), 'c BEGIN', update('c'), 'd BEGIN', update('d')]);
  await nextSecond();
  await play(world.stage, ELSEWHERE);
  const [remedy] = (await quickSnapshot(world.stage.uri)).findings[0].remedies;
  expect([remedy.frees, (await freedBy(world.stage, remedy, Object.values(actors))).length]).toEqual([1, 1]);
});

test('to end all the suspects frees only the first of the writers behind them', async () => {
  const actors = await play(world.stage, [
    ...[...share('a'), ...share('b'), ...share('b', 'customers').slice(1)],
    ...['c', 'd'].flatMap((who) => [`${who} BEGIN`, update(who, 'customers')]),
    update('e'),
  ]);
  const remedy = (await quickSnapshot(world.stage.uri)).findings[0].remedies[0];
  expect([remedy.frees, (await freedBy(world.stage, remedy, Object.values(actors))).length]).toEqual([2, 2]);
});

// InnoDB lists the two writers as waiting for each other. When the reader goes, 11.8 serves the holder and 10.11 ends one.
test.for([
  ['a writer', []],
  ['a writer and a reader', share('d')],
])('a holder that comes to write behind %s is in no deadlock', async ([, between]) => {
  const steps = [...share('a'), ...share('b'), 'c BEGIN', update('c'), ...between, update('a')];
  const actors = await play(world.stage, steps);
  const [finding, other] = (await quickSnapshot(world.stage.uri)).findings;
  expect([finding.kind, ...namedIn(actors, finding), other]).toEqual(['blocked', 'b', '', undefined]);
  const remedy = finding.remedies.find(({ action }) => action.pid === actors.b.pid);
  expect([remedy.frees, (await freedBy(world.stage, remedy, Object.values(actors))).length]).toEqual([1, 1]);
});

test('two holders that both come to write are in a deadlock', async () => {
  const actors = await play(world.stage, [
    ...['b', 'a', 'c'].flatMap((who) => share(who)),
    update('a'),
    update('c'),
  ]);
  const [finding] = (await quickSnapshot(world.stage.uri)).findings;
  expect([finding.kind, lettersOf(actors, finding.roots)]).toEqual(['deadlock', 'ac']);
  await actors.b.run('COMMIT');
  const errors = await Promise.all([actors.a.outcome, actors.c.outcome]);
  expect(errors.flatMap((error) => error?.code ?? [])).toEqual(['ER_LOCK_DEADLOCK']);
});

test("a cycle through a row's second holder is a deadlock, which InnoDB sees only when the first lets go", async () => {
  const actors = await play(world.stage, [
    ...share('a'),
    ...share('b'),
    ...['c BEGIN', update('c', 'customers'), update('b', 'customers'), update('c')],
  ]);
  const finding = (await quickSnapshot(world.stage.uri)).findings.find(({ kind }) => kind === 'deadlock');
  expect(lettersOf(actors, finding.roots)).toBe('bc');
  expect(finding.engineResponse).toContain('follows only one holder');
  expect([actors.b.isBusy, actors.c.isBusy]).toEqual([true, true]);
  await actors.a.run('COMMIT');
  const errors = await Promise.all([actors.b.outcome, actors.c.outcome]);
  expect(errors.flatMap((error) => error?.code ?? [])).toEqual(['ER_LOCK_DEADLOCK']);
});

test('a cycle through a reader that is only inferred is no deadlock', async () => {
  const mine = (who) => `${who} UPDATE customers SET id = id WHERE id = 9`;
  const actors = await play(world.stage, [...WRITER, ...share('b'), 'c BEGIN', mine('c'), update('c')]);
  await actors.b.block('SELECT * FROM customers WHERE id = 9 LOCK IN SHARE MODE');
  await nextSecond();
  await play(world.stage, ELSEWHERE);
  const { findings } = await quickSnapshot(world.stage.uri);
  expect(findings.map(({ kind }) => kind)).not.toContain('deadlock');
  expect(findings.map(({ summary }) => summary).join()).toContain('may be in a deadlock');
  expect(findings[0].remedies[0].title).toContain('innodb_status_output_locks');
});

test("behind a foreign key's share locks, a cancel says whom it frees and what it leaves", async () => {
  const pay = (who) => [`${who} BEGIN`, `${who} INSERT INTO payments VALUES (1)`];
  const actors = await play(world.stage, [
    'z CREATE TABLE payments (paid int REFERENCES orders (id))',
    ...pay('a'),
    ...['b BEGIN', 'b UPDATE customers SET visits = 7', update('b')],
    ...pay('c'),
    update('d'),
  ]);
  const [{ blocked, remedies }] = (await quickSnapshot(world.stage.uri)).findings;
  expect(blocked.find(({ backend }) => backend.pid === actors.c.pid).wait.what).toMatch(
    /^a key of table \w+\.orders$/,
  );
  expect(remedies[0]).toMatchObject({
    title: `Cancel connection ${actors.b.pid}, which some others are queued behind`,
    loses: 'its statement, and leaves any transaction around it open',
    frees: 1,
  });
  expect(await freedBy(world.stage, remedies[0], Object.values(actors))).toEqual([actors.c]);
  await actors.b.run('COMMIT');
  expect(await world.stage.rows('SELECT DISTINCT visits FROM customers')).toEqual([{ visits: 7 }]);
});
