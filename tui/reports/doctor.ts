import { groupBy } from '../../agent/collections.js';
import { ADAPTERS } from '../../agent/engines/greenplum/executors.js';
import type { BlindSpot, Engine, Instance } from '../../agent/observation/types.js';
import type { SignalAnswer } from '../../agent/sql/signal-rights.js';
import type { Verdict } from '../../collector/verdict/judge.js';
import { NEWEST_POSTGRESQL } from '../../collector/engines/postgresql/passive-events.js';
import { BLANK, blindSpotRows, type Row } from '../rows.js';
import { span } from '../text.js';
import { rowsAsText } from './text.js';

const lacks = ({ blindSpots }: Instance, ...sources: BlindSpot['lacks'][]): boolean =>
  blindSpots.some((spot) => sources.includes(spot.lacks));
const hasViews = ({ source }: Instance): boolean => source === 'sql' || source === 'coordinator';
const hasProcesses = (instance: Instance): boolean =>
  instance.source !== 'none' && !lacks(instance, 'processes');

const ABILITIES: [string, (instance: Instance) => boolean, 'greenplum only'?][] = [
  ['locks, in every database', hasViews],
  ["every session's query and state", (instance) => hasViews(instance) && !lacks(instance, 'activity')],
  ['stopped processes, stalled clients and stuck parallel workers', hasProcesses],
  [
    'motion, shared-scan and dispatch waits',
    (instance) => hasProcesses(instance) && !lacks(instance, 'memory'),
    'greenplum only',
  ],
];

const NEWEST_GREENPLUM = 7;
const NEWEST_CLOUDBERRY_BASE = 16;
const NEWEST_POSTGRESQL_RUN = 18;

/** The newest release that we know of its product, if the engine is newer. */
function newestKnownBefore({ family, versionNumber, version }: Engine): string | false {
  const base = Math.floor(versionNumber / 10000);
  if (family === 'postgresql') return base > NEWEST_POSTGRESQL && `PostgreSQL ${NEWEST_POSTGRESQL}`;
  if (family === 'cloudberry')
    return base > NEWEST_CLOUDBERRY_BASE && `Cloudberry on PostgreSQL ${NEWEST_CLOUDBERRY_BASE}`;
  const major = Number(/^Greenplum (\d+)/.exec(version)?.[1]);
  return (major > NEWEST_GREENPLUM || base > 12) && `Greenplum ${NEWEST_GREENPLUM}`;
}

function supportLines(engine: Engine): string[] {
  const newest = newestKnownBefore(engine);
  if (newest) {
    return [
      `  ${engine.version} is newer than waitgraph knows (${newest}), so it may miss or misread waits. Upgrade waitgraph.`,
    ];
  }
  const tested =
    ADAPTERS[engine.family]?.tested ?? engine.versionNumber < (NEWEST_POSTGRESQL_RUN + 1) * 10000;
  return tested
    ? []
    : ['  Support for this engine is untested: it was written against the source and has never been run.'];
}

function signalLines(answer: SignalAnswer): string[] {
  if ('failure' in answer)
    return [`  Whom this role may cancel and terminate is not known: ${answer.failure}`];
  const { role, revoked, superuser, others, autovacuum, grants } = answer.rights;
  const execute = `GRANT EXECUTE ON FUNCTION ${revoked.join(' and ')}`;
  if (revoked.length > 1) return [`  Role ${role} may cancel and terminate nothing; it needs ${execute}.`];
  const verbs =
    revoked.length === 0 ? 'cancel and terminate' : revoked[0]!.includes('cancel') ? 'terminate' : 'cancel';
  const line = (may: boolean, whom: string, grant?: string): string =>
    may
      ? `  yes     ${whom}`
      : `  no      ${whom}: ${grant ? `GRANT ${grant} TO ${role}` : 'connect as a superuser'}`;
  return [
    `  Role ${role} may ${verbs}${revoked.length > 0 ? ` (for both it needs ${execute})` : ''}:`,
    line(
      true,
      grants.others ? 'its own sessions, and those of ordinary roles that it inherits' : 'its own sessions',
    ),
    line(others, "other ordinary roles' sessions", grants.others),
    line(superuser, "superusers' sessions"),
    line(autovacuum, 'autovacuum workers', grants.autovacuum),
  ];
}

/** What can be seen of each server, what cannot, and the fix for each. */
export function doctorReport({ instances, blindSpots }: Verdict, signalling: SignalAnswer[] = []): string {
  const row = (text: string): Row => ({ line: [span(text)] });
  const rows = [...groupBy(instances, ({ cluster, server }) => cluster ?? server)].flatMap(
    ([server, members]) => {
      const { engine, cluster } = members[0]!;
      const checks = ABILITIES.filter(([, , only]) => !only || cluster).map(([name, can]) => {
        const able = members.filter(can).length;
        const partly = able > 0 && able < members.length;
        return row(
          `  ${partly ? 'partly' : able > 0 ? 'yes   ' : 'no    '}  ${name}${partly ? ` (${able} of ${members.length} instances)` : ''}`,
        );
      });
      return [
        row(
          [server, engine?.version, cluster && `${members.length - 1} segments`].filter(Boolean).join(', '),
        ),
        ...checks,
        ...signalling
          .filter((answer) => answer.server === server)
          .flatMap(signalLines)
          .map(row),
        ...(engine ? supportLines(engine) : []).map(row),
        BLANK,
      ];
    },
  );
  return rowsAsText([
    ...rows,
    ...(blindSpots.length > 0 ? blindSpotRows(blindSpots) : [row('No blind spots.')]),
  ]);
}
