import { availableParallelism } from 'node:os';
import { LongestFirst } from './test/support/longest-first.js';
import { UnexpectedSkips } from './test/support/skips.js';

const named = (...suffixes) => suffixes.map((suffix) => `test/**/*.${suffix}.test.js`);

/** They signal a process only by its `hostPid`, as a file must before it is added here. */
const CONTAINED = [
  'test/collector/postgresql/{lock-kinds,lock-samples,other-waits,parallel,programs,connections}.test.js',
  'test/agent/probes/{hold,hold-at,trace}.test.js',
  'test/cli/why.test.js',
];

const IN_A_CONTAINER = { IN_A_CONTAINER: '1' };

/** Each goes through many generated inputs, schedules or screens. They are part of the soak, and may run side by side. */
const SWEEPS = [
  'test/collector/{torn-logs,wrapped-logs,report-counts}.offline.test.js',
  'test/collector/secrets.test.js',
  'test/rehearsal/search.test.js',
  'test/tui/screen.offline.test.js',
];

/** Most tests sleep for most of their time, but a Greenplum cluster needs the whole machine. */
const workers = (perCore) =>
  process.env.GPHOME ? 1 : Math.ceil(perCore * Math.min(availableParallelism(), 4));

/** A group starts when the one before has ended. Its projects share the workers, and but for the longest files start in the order of their names. */
const project = (name, groupOrder, maxWorkers, files) => ({
  test: {
    name,
    sequence: { groupOrder },
    maxWorkers,
    testTimeout: 90_000,
    hookTimeout: 120_000,
    unstubEnvs: true,
    expect: { poll: { timeout: 20_000, interval: 50 } },
    // The tests run the build as Node loads it.
    server: { deps: { external: [/\/dist\//] } },
    ...files,
  },
});

export default {
  test: {
    reporters: ['verbose', ...(process.env.CI ? [new UnexpectedSkips()] : [])],
    sequence: { sequencer: LongestFirst },
    // The times of an earlier run, perhaps of one test in each file, would change the order.
    cache: false,
    globalSetup: 'test/support/shared-initdb.js',
    projects: [
      // Tests that judge by the clock must not wait for a core, so those beside them take only what is left.
      project('in time', 1, workers(4.5), { include: named('timed') }),
      project('offline', 1, workers(4.5), {
        include: named('offline'),
        exclude: SWEEPS,
        setupFiles: ['test/support/low-priority.js'],
        // They start nothing that could outlive them, so they share the loaded build.
        isolate: false,
      }),
      project('live', 2, workers(3), {
        include: ['test/**/*.test.js'],
        exclude: [...named('offline', 'timed', 'alone', 'soak'), ...SWEEPS],
        // They clean up after themselves, so they share the loaded build too.
        isolate: false,
      }),
      // These need an idle processor, or would starve the others.
      project('alone', 3, 1, { include: named('alone'), isolate: false }),
      project('soak', 4, 1, { include: named('soak') }),
      project('soak in a container', 5, workers(3), { include: CONTAINED, env: IN_A_CONTAINER }),
      project('soak, sweeps', 5, workers(3), { include: SWEEPS }),
      // Another test's return probes would cut a stack short.
      project('soak in a container, alone', 6, 1, {
        include: ['test/cli/stacks.alone.test.js'],
        env: IN_A_CONTAINER,
      }),
    ],
  },
};
