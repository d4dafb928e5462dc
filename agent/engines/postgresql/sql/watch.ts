import { onceFor } from '../../../collections.js';
import type { ObservedInstance } from '../../../host/inspection.js';
import type { Target } from '../connect/target.js';
import type { ServerWatch } from '../family/driver.js';
import type { InstanceWatcher, Reading } from '../family/instance.js';
import { BackgroundReader } from './background.js';
import { Dependencies } from './dependencies.js';
import { LimitSettings } from './limit-settings.js';
import { Names } from './names.js';
import { observeSql, type SqlFacts } from './reading.js';
import { RowLockers } from './row-lockers.js';
import { dialectOf, type Session } from './session.js';
import type { Views } from './views.js';

/** What is read from the catalogs now and then, and holds only for the server that one connection leads to. */
const catalogReadersOf = onceFor((session: Session) => ({
  dependencies: new Dependencies(session),
  settings: new LimitSettings(),
  background: new BackgroundReader(session),
}));

/** Watches a server that has PostgreSQL's views and catalogs. */
export class SqlWatch implements ServerWatch<SqlFacts> {
  readonly names: Names;
  private readonly rowLockers = new RowLockers();

  constructor(
    target: Target,
    private readonly watcher: InstanceWatcher,
  ) {
    this.names = new Names((database, signal) => watcher.openDatabase(target, database, signal));
  }

  /** `members` are the views of other instances, whose objects have the same ids as this one's. */
  async observe(
    reading: Reading<SqlFacts>,
    when: 'now' | 'later',
    members: Views[] = [],
  ): Promise<[ObservedInstance]> {
    const { names, rowLockers, watcher } = this;
    const hasRows = 'views' in reading && dialectOf(reading.session).hasWaitDetails;
    const readRows = rowLockers.note(hasRows ? reading.views : { locks: [] });
    if ('error' in reading) return [observeSql(watcher, reading, names)];

    const { views, session } = reading;
    const readers = catalogReadersOf(session);
    const reads = {
      readRows,
      ...Object.fromEntries(
        Object.entries(readers).map(([subject, reader]) => [subject, reader.note(views, names)]),
      ),
    };
    const learning = names.learn(watcher.link, views, [views, ...members], reads);
    const unnamed = when === 'now' ? await learning : [];
    Object.assign(views, { rowLockers: rowLockers.byWaiter() });

    const named = observeSql(watcher, reading, names);
    const [dependencies, settings, background] = [
      readers.dependencies.known,
      readers.settings.known,
      readers.background.known,
    ];
    Object.assign(
      named.instance,
      dependencies.length > 0 && { dependencies },
      settings && { settings },
      background && { background },
    );
    const trouble = names.troubleWith('background', views.self.database);
    if (trouble)
      unnamed.push({
        what: `subscriptions, archiving and vacuum cannot be checked: ${trouble}`,
        fix: 'the role must be able to read the statistics views',
        minor: true,
      });
    named.instance.blindSpots.push(...unnamed);
    return [named];
  }

  close(): void {
    this.names.close();
  }
}
