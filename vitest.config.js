import { UnexpectedSkips } from './test/support/skips.js';

const OFFLINE = 'test/**/*.offline.test.js';

const shared = {
  testTimeout: 90_000,
  hookTimeout: 120_000,
  expect: { poll: { timeout: 20_000, interval: 50 } },
  // The tests run the build as Node loads it.
  server: { deps: { external: [/\/dist\//] } },
};

export default {
  test: {
    reporters: ['verbose', ...(process.env.CI ? [new UnexpectedSkips()] : [])],
    projects: [
      {
        test: {
          ...shared,
          name: 'offline',
          include: [OFFLINE],
          maxWorkers: '100%',
          sequence: { groupOrder: 1 },
        },
      },
      {
        test: {
          ...shared,
          name: 'live',
          include: ['test/**/*.test.js'],
          exclude: [OFFLINE],
          // These tell busy processes from sleeping ones, so they must not starve each other.
          fileParallelism: false,
          sequence: { groupOrder: 2 },
        },
      },
    ],
  },
};
