import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, InputError, within } from '../../agent/errors.js';
import { count } from '../text/words.js';

export const WEBHOOK_LIMITS = {
  tries: 8,
  firstPauseMillis: 1000,
  /** The most that a Retry-After can ask for. */
  longestPauseMillis: 600_000,
  answerMillis: 10_000,
  queuedEvents: 1000,
  queuedBytes: 8 << 20,
  exitMillis: 3000,
};

interface Failure {
  reason: string;
  mayPass: boolean;
  retryAfterMillis?: number;
}

/** Posts bodies one at a time, in order. Nothing waits for it until `close`, and no message names its URL. */
export class Webhook {
  dropped = 0;
  private readonly url: URL;
  private readonly queue: Buffer[] = [];
  private queuedBytes = 0;
  private sending: Promise<void> | undefined;
  private isFailing = false;
  private readonly closing = new AbortController();

  constructor(
    url: string,
    private readonly warn: (message: string) => void,
    private readonly limits = WEBHOOK_LIMITS,
  ) {
    if (!URL.canParse(url) || !/^https?:$/.test((this.url = new URL(url)).protocol))
      throw new InputError('the webhook must be a URL that starts with https:// or http://');
  }

  /** When the queue is full the oldest go, since the newest say how things stand. */
  post(json: string): void {
    const { queuedEvents, queuedBytes } = this.limits;
    const body = Buffer.from(json);
    while (
      this.queue.length >= queuedEvents ||
      (this.queue.length > 0 && this.queuedBytes + body.length > queuedBytes)
    ) {
      this.take();
      this.dropped++;
    }
    this.queue.push(body);
    this.queuedBytes += body.length;
    this.sending ??= this.sendAll();
  }

  async close(): Promise<void> {
    if (this.sending) await within(this.limits.exitMillis, this.sending, 'no answer').catch(() => undefined);
    this.closing.abort();
    await this.sending;
    if (this.dropped > 0) this.warn(`the webhook did not get ${count(this.dropped, 'event')}`);
  }

  private take(): Buffer {
    const body = this.queue.shift()!;
    this.queuedBytes -= body.length;
    return body;
  }

  private async sendAll(): Promise<void> {
    while (this.queue.length > 0) if (!(await this.deliver(this.take()))) this.dropped++;
    this.sending = undefined;
  }

  private async deliver(body: Buffer): Promise<boolean> {
    const { tries, firstPauseMillis, longestPauseMillis } = this.limits;
    const { signal } = this.closing;
    for (let tried = 1; !signal.aborted; tried++) {
      const failure = await this.send(body).then(failureIn, (error: unknown): Failure => ({
        // The error's message would name the host.
        reason: codeOf(error) === 'ABORT_ERR' ? 'no answer' : codeOf(error) || 'no connection',
        mayPass: true,
      }));
      if (Boolean(failure) !== this.isFailing)
        this.warn(failure ? `the webhook fails: ${failure.reason}` : 'the webhook works again');
      this.isFailing = Boolean(failure);
      if (!failure) return true;
      const isLast = !failure.mayPass || tried === tries;
      // A Retry-After also holds for the next event.
      const millis = Math.max(
        failure.retryAfterMillis ?? 0,
        isLast ? 0 : firstPauseMillis * 2 ** (tried - 1),
      );
      await sleep(Math.min(millis, longestPauseMillis), undefined, { signal }).catch(() => undefined);
      if (isLast) break;
    }
    return false;
  }

  /** It follows no redirect, and reads no more of the answer than its head. */
  private async send(body: Buffer): Promise<IncomingMessage> {
    const ending = new AbortController();
    const end = (): void => ending.abort();
    const timer = setTimeout(end, this.limits.answerMillis);
    this.closing.signal.addEventListener('abort', end);
    try {
      return await new Promise((resolve, reject) => {
        const headers = { 'content-type': 'application/json', 'user-agent': 'waitgraph' };
        const options = { method: 'POST', headers, agent: false, signal: ending.signal };
        (this.url.protocol === 'https:' ? httpsRequest : httpRequest)(this.url, options, (answer) =>
          resolve(answer.destroy()),
        )
          .on('error', reject)
          .end(body);
      });
    } finally {
      clearTimeout(timer);
      this.closing.signal.removeEventListener('abort', end);
    }
  }
}

function failureIn({ statusCode: status = 0, headers }: IncomingMessage): Failure | undefined {
  if (status >= 200 && status < 300) return undefined;
  const after = headers['retry-after'] ?? '';
  return {
    reason: `HTTP status ${status}`,
    mayPass: status === 408 || status === 429 || status >= 500,
    retryAfterMillis: (/^\d+$/.test(after) ? Number(after) * 1000 : Date.parse(after) - Date.now()) || 0,
  };
}
