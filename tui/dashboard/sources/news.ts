import type { ProbeEvent } from '../../../agent/probes/event.js';
import type { Sample } from '../../../collector/activity/account.js';
import { History, resolvedBy, type Resolved } from '../../../collector/tracker/history.js';
import type { Update } from '../../../collector/tracker/tracker.js';
import { linked, type Verdict } from '../../../collector/verdict/plain.js';
import type { DashboardInput } from '../shown.js';

/** What a dashboard needs of one look, as plain data. */
export interface News {
  verdict: Verdict;
  resolved: Resolved[];
  /** From a thread, which spares the dashboard this work. */
  sample?: Sample;
  /** Absent without probes. */
  events?: ProbeEvent[];
  trouble?: string;
}

export const newsOf = (update: Update): News => ({ verdict: update.verdict, resolved: resolvedBy(update) });

export function withNews(
  history: History,
  { verdict, resolved, sample, events, trouble }: News,
): DashboardInput {
  history.add(linked(verdict), resolved, sample);
  if (events) history.addEvents(events);
  return { verdict: linked(verdict), history, trouble, origin: 'server' };
}
