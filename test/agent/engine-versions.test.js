import { describe, expect, test } from 'vitest';
import { Inspector, loadProgram } from '../../dist/agent/host/binary/program.js';
import { readDispatchState } from '../../dist/agent/engines/greenplum/dispatch.js';
import { greenplum6 } from '../../dist/agent/engines/greenplum/greenplum6.js';
import { withMemory } from '../../dist/agent/host/proc/memory.js';
import { openFiles, readStat } from '../../dist/agent/host/proc/process.js';
import { rowOfTag } from '../../dist/agent/engines/postgresql/sql/locktag.js';
import { EVENT_CLASSES } from '../../dist/collector/engines/wait-kinds.js';
import { analyst, createTables } from '../../dist/samples/greenplum-hangs.js';
import { useGreenplum } from '../support/servers.js';

test.for([
  ['greenplum6', '0x2a'],
  ['greenplum7', '0x70000002a'],
  ['cloudberry', '0x2a00000007'],
])("%s's tag of a distributed transaction gives the low half, as pg_locks does", ([family, word]) => {
  expect(rowOfTag('distributed xid', [word, '0x0'], family).transactionid).toBe('42');
});

test.for([
  ['Buffer/BufferCleanup', 'buffer-pin'],
  ['Buffer/BufferShared', 'lwlock'],
  ['Buffer/BufferShareExclusive', 'lwlock'],
  ['Buffer/BufferExclusive', 'lwlock'],
  ['Client/WaitForWalFlush', 'server-process'],
  ['Client/WaitForWalReplay', 'server-process'],
  ['Client/WaitForWalWrite', 'server-process'],
  ['IPC/ChecksumEnableStartcondition', 'server-process'],
  ['IPC/ChecksumEnableTemptableWait', 'server-process'],
  ['IPC/RepackWorkerExport', 'server-process'],
  ['Timeout/CommitDelay', 'ends by itself'],
])("PostgreSQL 19's %s stands for: %s", ([event, kind]) => {
  const [type, name] = event.split('/');
  expect(EVENT_CLASSES.of({ type, name })).toBe(kind);
});

describe('a coordinator backend', () => {
  const world = useGreenplum();

  test('does not wait for finished executors whose sockets are still in its wait set, as in Greenplum 7', async () => {
    await createTables(world.stage);
    await analyst(world.stage, 'begin', 'insert into accounts values (1)');
    // Two rows, so that it is dispatched to every segment.
    const b = await (await analyst(world.stage)).block('insert into accounts values (1), (2)');
    const program = loadProgram(readStat(b.pid).parent, [], greenplum6.wanted, new Map());
    const everything = { readable: [...openFiles(b.pid).keys()], writable: [] };
    const read = () =>
      withMemory(b.pid, (memory) => readDispatchState(new Inspector(memory, program), everything));
    const { rows } = await world.stage.admin.query(
      'select gp_segment_id as segment, pid from pg_locks where not granted',
    );
    expect(read().dispatches.flat().length).toBeGreaterThan(1);
    await expect.poll(() => read().awaited).toEqual(rows);
  });
});
