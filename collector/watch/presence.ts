import type { Verdict } from '../verdict/verdict.js';

/** A finding can miss one verdict to a torn read, which spoils two. */
export const LOOKS_TO_BELIEVE = 3;

export const serversInSight = ({ instances }: Verdict): Set<string> =>
  new Set(instances.filter(({ failure }) => failure === null).map(({ server }) => server));

/** Decides when something that verdicts have stopped showing is over. Make a new one whenever it is seen. */
export class Presence {
  isMissing = false;
  private absences = 0;

  /** Takes the servers that must answer for it to be seen. */
  constructor(private readonly servers: string[]) {}

  get isOver(): boolean {
    return this.absences >= LOOKS_TO_BELIEVE;
  }

  /** Out of sight is not over. */
  miss(inSight: Set<string>): void {
    this.isMissing = true;
    this.absences = this.servers.every((server) => inSight.has(server)) ? this.absences + 1 : 0;
  }
}
