import { createHash } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { machine } from 'node:os';
import { z } from 'zod';

export const OLDEST_NODE = 20;

/** A host's lines before its agent starts: it wants our Node, or it is starting Node and wants the agent's source. */
export const runtimeRequestSchema = z.object({ waitgraph: z.enum(['send runtime', 'send source']) });

/** Begins the message of a host that cannot run our Node, which sending it again would not change. */
export const UNFIT = "waitgraph's own Node cannot run there:";

/** The oldest C library that our Node runs on. Undefined if it is not built for Linux with glibc. */
function neededGlibc(): string | undefined {
  // A report would otherwise look up the name of every open socket's address.
  Object.assign(process.report, { excludeNetwork: true });
  return (process.report.getReport() as { header: { glibcVersionCompiler?: string } }).header
    .glibcVersionCompiler;
}

/**
 * A program for `sh` that starts the host's Node with these arguments, or else ours, which it keeps in the user's cache.
 * It is a single compound command, so the shell has read all of it before it asks for anything more on the same input.
 */
export function runtimeScript(args: string[]): string {
  const digest = createHash('sha256').update(readFileSync(process.execPath)).digest('hex');
  const glibc = neededGlibc();
  return `{
    start() { echo; echo '{"waitgraph":"send source"}'; exec "$1" ${args.join(' ')}; }
    unfit() { echo "${UNFIT} $1" >&2; exit 1; }
    intact() { [ "$(sha256sum 2>/dev/null <"$1")" = '${digest}  -' ]; }
    node -e 'process.exit(parseInt(process.versions.node) >= ${OLDEST_NODE} ? 0 : 1)' </dev/null >/dev/null 2>&1 && start node
    ${glibc ? '' : "unfit 'it is not built for Linux with glibc'"}
    [ "$(uname -m)" = '${machine()}' ] || unfit "it is for ${machine()}, and the host is $(uname -m)"
    libc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || unfit 'it needs glibc ${glibc}, and the host has another C library'
    [ "\${libc##*2.}" -ge ${glibc?.split('.')[1]} ] || unfit "it needs glibc ${glibc}, and the host has $libc"
    mask=$(umask)
    umask 077
    cache=\${XDG_CACHE_HOME:-$HOME/.cache}/waitgraph
    runtime=$cache/node-${digest.slice(0, 16)}
    if ! { [ -f "$runtime" ] && intact "$runtime"; }; then
      mkdir -p "$cache" 2>/dev/null && part=$(mktemp "$runtime.XXXXXX" 2>/dev/null) || unfit "$cache cannot be written"
      trap 'rm -f "$part"' EXIT
      trap 'exit 1' HUP INT TERM PIPE
      echo; echo '{"waitgraph":"send runtime"}'
      head -c ${statSync(process.execPath).size} >"$part" || unfit "$cache has no room for it"
      intact "$part" || unfit 'the copy that arrived has the wrong SHA-256 digest'
      chmod 700 "$part"
      why=$("$part" -e 0 2>&1 </dev/null) || unfit "$(echo "$why" | head -c 250)"
      mv -f "$part" "$runtime"
    fi
    umask "$mask"
    start "$runtime"
  }\n`;
}
