/** Server settings with room for this many locks. */
export const roomFor = (locks, connections = 60) => ({
  max_connections: connections,
  max_locks_per_transaction: Math.max(64, Math.ceil((1.1 * locks) / connections)),
});

/** An idle session with advisory locks that nobody wants, from key 1001 on. */
export const holdMany = (stage, count) =>
  stage.session('bulk', `select count(pg_advisory_lock(1000 + key)) from generate_series(1, ${count}) key`);
