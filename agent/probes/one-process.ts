import { innermostPid, seesKernelPids } from '../host/proc/containers.js';
import { readProcLink } from '../host/proc/process.js';
import { all, integer } from './expressions.js';
import { hasKernelTypes } from './obstacles.js';

const IDS = 'curtask->group_leader->thread_pid';
/** The record ends with the process's pid in each namespace, its own last. bpftrace 0.17 takes no index that is computed. */
const INNERMOST = `((struct upid *)((uint64)${IDS} + sizeof(struct pid) - sizeof(${IDS}->numbers) + sizeof(struct upid) * ${IDS}->level))`;

/** A probe's test that it has fired in this process. bpftrace 0.17 attaches to all that run the file, even with `-p`. */
export function firesIn(pid: number): string {
  if (seesKernelPids()) return `pid == ${integer(pid)}`;
  if (!hasKernelTypes())
    throw new Error(
      `from inside a container, process ${pid} can be told from others only if the kernel has BTF; run waitgraph on the node`,
    );
  const namespace = /\d+/.exec(readProcLink(`${pid}/ns/pid`) ?? '');
  if (!namespace) throw new Error(`process ${pid} has ended`);
  return all(
    `${INNERMOST}->nr == ${integer(innermostPid(pid))}`,
    `${INNERMOST}->ns->ns.inum == ${namespace[0]}`,
  );
}
