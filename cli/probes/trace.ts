import type { ProbeEvent } from '../../agent/probes/event.js';
import type { Armed, TraceRequest } from '../../agent/probes/request-schema.js';
import { count } from '../../collector/text/words.js';
import { withoutCatalogs } from '../../collector/tracing/catalogs.js';
import { scriptsOf } from '../../collector/tracing/hosts.js';
import { traceNaming, traceRequest } from '../../collector/tracing/stream.js';
import { Totals } from '../../collector/tracing/totals.js';
import { armedLine, eventAsJson, eventAsText, totalsAsText } from '../../tui/reports/trace.js';
import { warn } from '../io/process.js';
import { untilInterrupted, withSelection, type ProbeOptions } from './with-selection.js';

interface TraceOptions extends ProbeOptions {
  all?: boolean;
  catalogs?: boolean;
  stack?: boolean;
  format: 'text' | 'json';
  for?: number;
}

const purposeOf = ({ locks }: TraceRequest): string =>
  locks ? 'for gets, waits and releases' : 'for waits; a filter or --all adds gets and releases';

export function trace(server: string | undefined, options: TraceOptions): Promise<void> {
  return withSelection(server, options, 'trace', async (resolved, catalog, hosts) => {
    const request = traceRequest(resolved, { all: options.all, stack: options.stack });
    if (options.printScript) return void process.stdout.write(await scriptsOf(hosts, request));

    const isShown = options.catalogs || options.relation ? () => true : withoutCatalogs();
    const isJson = options.format === 'json';
    const ending = new AbortController();
    untilInterrupted().addEventListener('abort', () => ending.abort());
    let totals: Totals | undefined;
    const armed = (details: Armed): void => {
      totals = new Totals();
      process.stderr.write(armedLine(details, purposeOf(request)));
      if (options.for) setTimeout(() => ending.abort(), options.for);
    };
    const events = (batch: ProbeEvent[]): void => {
      let [text, lost] = ['', 0];
      for (const event of batch.filter(isShown)) {
        totals?.add(event);
        // Every line of JSON is the event of some process.
        if (isJson && event.event === 'lost') lost += event.count;
        else text += isJson ? eventAsJson(event) : eventAsText(event);
      }
      process.stdout.write(text);
      if (lost > 0) warn(`lost ${count(lost, 'event')}; a narrower filter avoids that`);
    };
    try {
      await traceNaming(catalog, resolved, request, { armed, events }, ending.signal, hosts);
    } finally {
      if (totals) (isJson ? process.stderr : process.stdout).write(totalsAsText(totals));
    }
  });
}
