import { remember } from '../../agent/collections.js';
import type { Stretch } from '../activity/account.js';
import type { LogEvent } from './events.js';
import type { LoggedIncident } from './logged-incident.js';
import { LoggedTime } from './logged-time.js';
import { ServerJoiner } from './server-joiner.js';

/** Joins the events of each server apart, since a pid or a lock of one means nothing on another. */
export class Joiner {
  readonly time = new LoggedTime();
  private readonly servers = new Map<number, ServerJoiner>();

  constructor(
    private readonly period: Stretch,
    private readonly onIncident: (incident: LoggedIncident) => void,
  ) {}

  add(event: LogEvent): void {
    const { server } = event;
    const create = (): ServerJoiner =>
      new ServerJoiner(this.period, this.time, (incident) => {
        if (server > 0) incident.key = ` ${server}`;
        this.onIncident(incident);
      });
    remember(this.servers, server, create).add(event);
  }

  finish(): void {
    for (const joiner of this.servers.values()) joiner.finish();
  }
}
