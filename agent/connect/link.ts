import type { Socket } from 'node:net';
import { TimeoutError } from '../errors.js';
import { unlessSilent } from './silence.js';

const ANSWER_TIMEOUT_MILLIS = 3000;

/**
 * One lasting connection, with a deadline on everything.
 *
 * A backend that is stuck in start-up or in a query does not notice that its client has gone, and keeps
 * its slot. So what misses a deadline is left running, and nothing new starts until it has ended.
 */
export class Link<C extends { socket: Socket; client: { end(): Promise<void> } }> {
  private connection: C | undefined;
  private overdue: TimeoutError | undefined;
  private turn: Promise<unknown> = Promise.resolve();
  private readonly closing = new AbortController();

  constructor(
    private readonly open: (signal: AbortSignal) => Promise<C>,
    private readonly connectTimeoutMillis: number,
  ) {}

  /** Runs `work` after what was asked before it, connecting first if needed. */
  use<T>(work: (connection: C) => Promise<T>, timeoutMillis = ANSWER_TIMEOUT_MILLIS): Promise<T> {
    const result = this.turn.then(async () => {
      if (this.overdue) throw this.overdue;
      let { connection } = this;
      if (!connection || connection.socket.destroyed) {
        const opening = this.open(this.closing.signal).then((opened) => (this.connection = opened));
        connection = await this.bounded(opening, this.connectTimeoutMillis, 'no connection');
      }
      return this.bounded(work(connection), timeoutMillis, 'no answer');
    });
    this.turn = result.catch(() => undefined);
    return result;
  }

  /** Gives the connection up. The next use opens another. */
  disconnect(): void {
    this.turn = this.turn.then(() => {
      this.connection?.client.end().catch(() => undefined);
      this.connection = undefined;
    });
  }

  close(): void {
    // Saying goodbye keeps "unexpected EOF" out of the server's log; the answer is not awaited.
    this.connection?.client.end().catch(() => undefined);
    this.closing.abort();
  }

  private async bounded<T>(work: Promise<T>, millis: number, what: string): Promise<T> {
    try {
      return await unlessSilent(this.closing.signal, millis, work, what);
    } catch (error) {
      if (error instanceof TimeoutError) {
        this.overdue = error;
        void work.catch(() => undefined).then(() => (this.overdue = undefined));
      }
      throw error;
    }
  }
}
