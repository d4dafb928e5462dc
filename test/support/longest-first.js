import { BaseSequencer } from 'vitest/node';

/** A long file that starts last leaves the other workers idle. Those that are offline use what the timed ones leave. */
export const LONGEST = [
  ...[
    'moving-outages.timed',
    'prevention.timed',
    'stalls.timed',
    'identity.timed',
    'hosts.timed',
    'paced-work.timed',
  ],
  ...['recording.offline', 'routes.offline'],
  ...['hold', 'accusations', 'dashboard', 'traces', 'record', 'command', 'html', 'trace-logins'],
  ...[
    'trace',
    'pgbouncer',
    'causes',
    'lock-kinds',
    'guard-proof',
    'hold-at',
    'passwords',
    'watch',
    'connect',
  ],
];

function rankOf({ moduleId }) {
  const index = LONGEST.findIndex((name) => moduleId.endsWith(`/${name}.test.js`));
  return index < 0 ? LONGEST.length : index;
}

export class LongestFirst extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).sort((a, b) => rankOf(a) - rankOf(b));
  }
}
