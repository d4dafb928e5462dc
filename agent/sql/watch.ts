import type { Target } from '../connect/target.js';
import type { ServerWatch } from '../engines/driver.js';
import type { ObservedInstance } from '../host/inspection.js';
import type { InstanceWatcher, Reading } from '../instance.js';
import type { Names } from './names.js';
import { namesOn, observeSql, type SqlFacts } from './reading.js';
import { RowLockers } from './row-lockers.js';
import { dialectOf } from './session.js';
import type { Views } from './views.js';

/** The instances behind a named server, whose objects have the same ids as its own. */
export interface Members extends Omit<ServerWatch, 'observe'> {
  read(namedServerAnswers: boolean): Promise<MembersReading>;
}

export interface MembersReading {
  views: Views[];
  /** The named server comes first. */
  observe(named: ObservedInstance, names: Names): ObservedInstance[];
}

/** Watches a server that has PostgreSQL's views and catalogs. */
export class SqlWatch implements ServerWatch<SqlFacts> {
  private readonly names: Names;
  private readonly rowLockers = new RowLockers();

  constructor(
    target: Target,
    private readonly watcher: InstanceWatcher,
    private readonly members?: Members,
  ) {
    this.names = namesOn(target, watcher);
  }

  get hostNames(): string[] {
    return this.members?.hostNames ?? [];
  }

  get watchers(): InstanceWatcher[] {
    return this.members?.watchers ?? [];
  }

  async observe(reading: Reading<SqlFacts>, names: 'now' | 'later'): Promise<ObservedInstance[]> {
    const answered = 'views' in reading;
    const members = await this.members?.read(answered);
    const readRows = this.rowLockers.note(
      answered && dialectOf(reading.session).hasWaitDetails ? reading.views : { locks: [] },
    );
    const learning = answered
      ? this.names.learn(
          this.watcher.link,
          reading.views,
          [reading.views, ...(members?.views ?? [])],
          readRows,
        )
      : [];
    const unnamed = names === 'now' ? await learning : [];
    if (answered) Object.assign(reading.views, { rowLockers: this.rowLockers.byWaiter() });

    const named = observeSql(this.watcher, reading, this.names);
    named.instance.blindSpots.push(...unnamed);
    return members?.observe(named, this.names) ?? [named];
  }

  close(): void {
    this.names.close();
    this.members?.close();
  }
}
