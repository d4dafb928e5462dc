import { once } from 'node:events';
import type { Player } from '../../../collector/recording/player.js';
import type { LinkedVerdict } from '../../../collector/verdict/verdict.js';
import { History } from '../../../collector/tracker/history.js';
import { span } from '../../rows/text.js';
import { LiveSource, type LiveOptions } from './live.js';
import { ReplaySource } from './replay.js';
import type { Source } from './source.js';

/** With a `banner`, `first` is all there is, and the banner says why. */
export type SourceOptions =
  | LiveOptions
  | { source: Source }
  | { player: Player }
  | { first: LinkedVerdict; earlier?: LinkedVerdict[]; banner: string };

export function sourceFor(options: SourceOptions): Source {
  if ('source' in options) return options.source;
  if ('monitor' in options) return new LiveSource(options);
  if ('player' in options) return new ReplaySource(options.player);
  const history = new History();
  for (const verdict of [...(options.earlier ?? []), options.first]) history.add(verdict);
  return {
    view: () => ({
      verdict: options.first,
      history,
      origin: 'capture',
      banner: [span(` ${options.banner}`, 'warn')],
    }),
    run: (_changed, ended) => once(ended, 'abort'),
    carryOut: () => Promise.resolve(undefined),
  };
}
