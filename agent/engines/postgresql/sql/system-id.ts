import pg from 'pg';
import { select, type Session } from './session.js';
import type { ActivityRow, OwnViews } from './views.js';

const known = new WeakMap<Session, { serverStartedAt: string; systemId: string | undefined }>();

/** Before 15, a checkpointer that paces its writes may show no wait either, for minutes. */
const installsWalFiles = ({ engine }: Session, { backend_type: type }: ActivityRow): boolean =>
  type === 'walreceiver' ||
  type === 'walwriter' ||
  (type === 'checkpointer' && engine.versionNumber >= 150000);

/** The control file's lock is also held while a WAL file is synced and renamed, which shows as no wait at all. */
const mayHoldControlFile = (session: Session, row: ActivityRow): boolean =>
  row.wait_event ? row.wait_event.startsWith('ControlFile') : installsWalFiles(session, row);

/** It is read from a file, so only once for each postmaster. Behind a pooler, one connection may lead to several. */
export async function readSystemId(
  session: Session,
  { self, activity }: OwnViews,
): Promise<string | undefined> {
  const { serverStartedAt } = self;
  const before = known.get(session);
  if (before?.serverStartedAt === serverStartedAt) return before.systemId;
  // No timeout ends a wait for the lock on that file.
  const isFileBusy = activity.some((row) => mayHoldControlFile(session, row));
  if (isFileBusy || session.engine.versionNumber < 90600) return undefined;
  const systemId = await select<[{ id: string }]>(
    session,
    'select system_identifier::text as id from pg_control_system()',
  ).then(
    ([rows]) => rows[0]?.id,
    (error: unknown) => {
      if (error instanceof pg.DatabaseError) return undefined;
      throw error;
    },
  );
  known.set(session, { serverStartedAt, systemId });
  return systemId;
}
