import type { Verdict } from '../verdict/plain.js';
import { namedServers } from '../verdict/verdict.js';

/** A finding can miss one verdict to a torn read, which spoils two. */
export const LOOKS_TO_BELIEVE = 3;

type Sight = (server: string) => boolean;

/** A server that is no longer listed has been replaced, as by a failover, and will never be seen to recover. */
export function serversInSight(verdict: Pick<Verdict, 'instances'>): Sight {
  const answers = new Map(verdict.instances.map(({ server, failure }) => [server, failure === null]));
  const someAnswers = namedServers(verdict).some(({ failure }) => failure === null);
  return (server) => answers.get(server) ?? someAnswers;
}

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
  miss(inSight: Sight): void {
    this.isMissing = true;
    this.absences = this.servers.every(inSight) ? this.absences + 1 : 0;
  }
}
