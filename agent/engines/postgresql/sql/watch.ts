import type { Target } from '../connect/target.js';
import type { ServerWatch } from '../family/driver.js';
import type { ObservedInstance } from '../../../host/inspection.js';
import type { InstanceWatcher, Reading } from '../family/instance.js';
import { Names } from './names.js';
import { observeSql, type SqlFacts } from './reading.js';
import { RowLockers } from './row-lockers.js';
import { dialectOf } from './session.js';
import type { Views } from './views.js';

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
    names: 'now' | 'later',
    members: Views[] = [],
  ): Promise<[ObservedInstance]> {
    const answered = 'views' in reading;
    const readRows = this.rowLockers.note(
      answered && dialectOf(reading.session).hasWaitDetails ? reading.views : { locks: [] },
    );
    const learning = answered
      ? this.names.learn(this.watcher.link, reading.views, [reading.views, ...members], readRows)
      : [];
    const unnamed = names === 'now' ? await learning : [];
    if (answered) Object.assign(reading.views, { rowLockers: this.rowLockers.byWaiter() });

    const named = observeSql(this.watcher, reading, this.names);
    named.instance.blindSpots.push(...unnamed);
    return [named];
  }

  close(): void {
    this.names.close();
  }
}
