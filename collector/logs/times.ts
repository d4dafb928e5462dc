/** Hours east of UTC. Names that several zones share, such as CST, IST and BST, are left out. */
const ZONES: Record<string, number> = {
  ...{
    UTC: 0,
    GMT: 0,
    WET: 0,
    WEST: 1,
    CET: 1,
    CEST: 2,
    EET: 2,
    EEST: 3,
    MSK: 3,
    WAT: 1,
    CAT: 2,
    SAST: 2,
    EAT: 3,
  },
  ...{ EST: -5, EDT: -4, CDT: -5, MST: -7, MDT: -6, PST: -8, PDT: -7, AKST: -9, AKDT: -8, HST: -10 },
  ...{ PKT: 5, WIB: 7, HKT: 8, JST: 9, KST: 9, AWST: 8, AEST: 10, AEDT: 11, NZST: 12, NZDT: 13 },
};

/** Epoch milliseconds, or NaN. A zone that is not known is taken for ours, and added to `unknownZones`. */
export function timeOf(text: string, unknownZones: Set<string>): number {
  if (/^\d+\.\d+$/.test(text)) return Math.round(Number(text) * 1000);
  const [date, clock, zone = 'no zone'] = text.split(' ');
  if (!clock) return NaN;
  const [, hours, minutes = '00'] = /^([+-]\d\d):?(\d\d)?$/.exec(zone) ?? [];
  if (hours) return Date.parse(`${date}T${clock}${hours}:${minutes}`);
  if (Object.hasOwn(ZONES, zone)) return Date.parse(`${date}T${clock}Z`) - ZONES[zone]! * 3_600_000;
  if (unknownZones.size < 4) unknownZones.add(zone.slice(0, 8));
  return Date.parse(`${date}T${clock}`);
}
