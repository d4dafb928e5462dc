import { InputError } from '../../agent/errors.js';

export type Detector = 'on' | 'off';

/** The registry of where a statement can run. Greenplum's locks are those on the coordinator. */
export const SETUPS = {
  postgresql: { title: 'PostgreSQL', engine: 'postgresql', detector: null },
  'greenplum-detector-off': { title: 'Greenplum 6, detector off', engine: 'greenplum', detector: 'off' },
  'greenplum-detector-on': { title: 'Greenplum 6, detector on', engine: 'greenplum', detector: 'on' },
  'greenplum-append-optimized': {
    title: 'Greenplum 6, append-optimized',
    engine: 'greenplum',
    detector: 'either',
  },
} as const;
export type Setup = keyof typeof SETUPS;

const ALL = Object.keys(SETUPS) as Setup[];
export const SETUP_ENGINES = [...new Set(ALL.map((setup) => SETUPS[setup].engine))];

export function setupsFor(wanted: { engine?: string; detector?: Detector }): Setup[] {
  const setups = ALL.filter((setup) => {
    const { engine, detector } = SETUPS[setup];
    return (
      engine === (wanted.engine ?? engine) &&
      (!wanted.detector || detector === wanted.detector || detector === 'either')
    );
  });
  if (setups.length === 0) throw new InputError("--detector is Greenplum's global deadlock detector");
  return setups;
}
