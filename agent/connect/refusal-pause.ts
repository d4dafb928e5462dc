export interface Failure {
  error: unknown;
  /** The server turned us away. */
  rejected: boolean;
}

/** Asking again at every look would fill the server's log, and can lock an account. */
const PAUSE_MILLIS = 15_000;

/** After a server has turned us away, gives that answer again for a while. */
export class RefusalPause {
  private last: { failure: Failure; at: number } | undefined;

  constructor(private readonly isRejection: (error: unknown) => boolean) {}

  async attempt<T>(work: () => Promise<T>): Promise<T | Failure> {
    if (this.last && performance.now() - this.last.at < PAUSE_MILLIS) return this.last.failure;
    try {
      return await work();
    } catch (error) {
      const failure = { error, rejected: this.isRejection(error) };
      this.last = failure.rejected ? { failure, at: performance.now() } : undefined;
      return failure;
    }
  }
}
