import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const FUNCTIONS = {
  event_name: '(int) returns cstring',
  event_type: '(int) returns cstring',
  leader_waits_at_barrier: '(int, int) returns boolean',
  wait_as: '(int) returns boolean',
  stop_holding_oid_lock: '() returns boolean',
  stop_holding_extension_lock: '() returns boolean',
  extend_slowly: '(oid) returns boolean',
  call_under_spinlock: '() returns boolean',
  lock_mutex_twice: '() returns boolean',
  sleep_uninterruptibly: '() returns boolean',
};

/** The classes of wait events, as the top byte of their numbers. */
export const EVENT_CLASS = { activity: 5, client: 6, extension: 7, ipc: 8, timeout: 9, io: 10 };

/** Compiles one of the C files beside this one into `directory`. */
export function buildLibrary(name, directory) {
  const library = join(directory, `${name}.so`);
  const source = fileURLToPath(new URL(`${name}.c`, import.meta.url));
  // Linked against no libc, it uses the server's, which may be an older one.
  if (!existsSync(library))
    execFileSync('gcc', ['-shared', '-fPIC', '-nostdlib', '-fno-stack-protector', '-o', library, source]);
  return library;
}

export async function loadInternals({ server, admin }) {
  const library = buildLibrary('internals', server.directory);
  for (const [name, signature] of Object.entries(FUNCTIONS))
    await admin.query(`create function ${name}${signature} as '${library}' language c parallel safe`);
}

/** The events that this server's binary has names for. */
export async function builtInEvents({ admin }, classes) {
  const { rows } = await admin.query(
    `select id, event_type(id)::text as type, event_name(id)::text as name
      from (select (class << 24) + n as id from unnest($1::int[]) class, generate_series(0, 120) n) ids`,
    [classes],
  );
  return rows.filter(({ name }) => name !== 'unknown wait event');
}
