export default {
  test: {
    include: ['test/**/*.test.js'],
    // Tests tell busy processes from sleeping ones, so they must not starve each other.
    fileParallelism: false,
    testTimeout: 90_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 20_000, interval: 50 } },
    // The tests run the build as Node loads it.
    server: { deps: { external: [/\/dist\//] } },
    reporters: ['verbose'],
  },
};
