import { once } from 'node:events';
import type { Player } from '../../../collector/recording/player.js';
import { History } from '../../../collector/tracker/history.js';
import type { Update } from '../../../collector/tracker/tracker.js';
import { linked } from '../../../collector/verdict/plain.js';
import { span } from '../../rows/text.js';
import { LiveWatch, type LiveOptions } from './live.js';
import { newsOf, withNews } from './news.js';
import { ReplaySource } from './replay.js';
import type { Source } from './source.js';

/** The `updates` so far. With a `banner` they are all there is, and the banner says why. */
export type SourceOptions =
  { source: Source } | { player: Player } | ({ updates: Update[] } & (LiveOptions | { banner: string }));

export function sourceFor(options: SourceOptions): Source {
  if ('source' in options) return options.source;
  if ('player' in options) return new ReplaySource(options.player);
  const history = new History();
  let input = options.updates.map((update) => withNews(history, newsOf(update))).at(-1)!;
  if ('banner' in options)
    return {
      view: () => ({ ...input, origin: 'capture', banner: [span(` ${options.banner}`, 'warn')] }),
      run: (_changed, ended) => once(ended, 'abort'),
      carryOut: () => Promise.resolve(undefined),
    };
  const watch = new LiveWatch(options);
  return {
    view: () => input,
    run: (changed, ended) =>
      watch.run((news) => {
        if (linked(news.verdict) === input.verdict) return;
        input = withNews(history, news);
        changed();
      }, ended),
    carryOut: (effect) => watch.carryOut(effect),
  };
}
