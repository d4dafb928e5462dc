import { groupBy } from '../../agent/collections.js';
import { ADAPTERS } from '../../agent/greenplum/executors.js';
import type { BlindSpot, Instance } from '../../agent/observation.js';
import type { Verdict } from '../../collector/judge.js';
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

/** What can be seen of each server, what cannot, and the fix for each. */
export function doctorReport({ instances, blindSpots }: Verdict): string {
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
      const untested = engine && ADAPTERS[engine.family]?.tested === false;
      return [
        row(
          [server, engine?.version, cluster && `${members.length - 1} segments`].filter(Boolean).join(', '),
        ),
        ...checks,
        ...(untested
          ? [
              row(
                '  Support for this engine is untested: it was written against the source and has never been run.',
              ),
            ]
          : []),
        BLANK,
      ];
    },
  );
  return rowsAsText([
    ...rows,
    ...(blindSpots.length > 0 ? blindSpotRows(blindSpots) : [row('No blind spots.')]),
  ]);
}
