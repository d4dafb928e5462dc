import type { Engine, Instance } from '../../../observation/types.js';
import { CITUS_DRIVER } from '../../citus/driver.js';
import type { EngineDriver, HostSupport } from './driver.js';
import { GREENPLUM_DRIVER } from '../../greenplum/driver.js';
import { PGBOUNCER_DRIVER } from '../../pgbouncer/driver.js';
import { POSTGRESQL_DRIVER } from '../driver.js';

/** Each is asked in turn to recognise a server. Those that must not be sent a SET come first; the last takes any. */
export const DRIVERS: EngineDriver[] = [PGBOUNCER_DRIVER, GREENPLUM_DRIVER, CITUS_DRIVER, POSTGRESQL_DRIVER];

export const driverOf = ({ family }: Pick<Engine, 'family'>): EngineDriver =>
  DRIVERS.find(({ families }) => families.includes(family))!;

/** A server that has never answered is known only by its process titles, and may be of any engine. */
export const hostSupportFor = ({ engine }: Instance): HostSupport[] =>
  (engine ? [driverOf(engine)] : DRIVERS).flatMap(({ host }) => host ?? []);

export const DISTRIBUTED_SESSIONS = DRIVERS.flatMap(({ probes }) => probes?.sessions ?? []);

/** For requests to probes, which name no engine. */
export const coordinatesSessions = ({ segment }: Pick<Instance, 'segment'>): boolean =>
  DISTRIBUTED_SESSIONS.some(({ coordinator }) => coordinator === segment);
