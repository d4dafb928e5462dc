import { EventTable } from '../../events.js';

/** Who can end the wait. A queue's peer is a worker's leader, or one of a leader's workers. */
type Awaited =
  { by: 'queue peer' | 'any worker' | 'all workers'; what: string } | { by: 'participants'; phase: string };

const barrier = (phase: string): Awaited => ({ by: 'participants', phase });

export const PARALLEL_EVENTS = new EventTable<Awaited>({
  ExecuteGather: { by: 'any worker', what: 'a row from any of its workers' },
  MessageQueueReceive: { by: 'queue peer', what: 'the next row of one worker, to merge in order' },
  MessageQueueSend: { by: 'queue peer', what: 'its leader to read its tuple queue' },
  MessageQueuePutMessage: { by: 'queue peer', what: 'its leader to read its messages' },
  MessageQueueInternal: { by: 'queue peer', what: 'the other end to attach to its queue' },
  BgWorkerStartup: { by: 'all workers', what: 'its workers to start' },
  ParallelFinish: { by: 'all workers', what: 'its workers to finish' },
  BgWorkerShutdown: { by: 'all workers', what: 'its workers to exit' },
  ParallelCreateIndexScan: { by: 'all workers', what: 'its workers to scan the table' },
  ParallelBitmapScan: barrier('building the shared bitmap'),
  BtreePage: barrier("finding the index scan's next page"),
  HashBuildElect: barrier('starting the hash table'),
  HashBuildAllocate: barrier('allocating the hash table'),
  HashBuildHashInner: barrier('hashing the inner side'),
  HashBuildHashOuter: barrier('partitioning the outer side'),
  HashBatchElect: barrier('starting a batch'),
  HashBatchAllocate: barrier("allocating a batch's hash table"),
  HashBatchLoad: barrier('loading a batch'),
  HashGrowBatchesElect: barrier('starting to add batches'),
  'HashGrowBatchesAllocate HashGrowBatchesReallocate': barrier('allocating more batches'),
  HashGrowBatchesRepartition: barrier('repartitioning into more batches'),
  'HashGrowBatchesDecide HashGrowBatchesFinish': barrier('deciding whether batches may grow again'),
  HashGrowBucketsElect: barrier('starting to add buckets'),
  'HashGrowBucketsAllocate HashGrowBucketsReallocate': barrier('allocating more buckets'),
  HashGrowBucketsReinsert: barrier('moving rows into the new buckets'),
});
