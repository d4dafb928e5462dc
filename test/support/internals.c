/* SQL functions that put a backend into states which no statement reaches on demand. It needs no server headers. */
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

typedef uintptr_t Datum;
typedef struct { char header[32]; Datum first; } Call;

extern char pkglib_path[], *MainLWLockArray;
extern int ParallelWorkerNumber;
extern void *MyLatch;
extern const char *pgstat_get_wait_event(uint32_t), *pgstat_get_wait_event_type(uint32_t);
extern void BarrierInit(void *, int), LWLockRelease(void *), ResetLatch(void *), ProcessInterrupts(void);
extern bool BarrierArriveAndWait(void *, uint32_t), LWLockAcquire(void *, int);
extern int WaitLatch(void *, int, long, uint32_t);

/* The block that proves a module was built for this server, borrowed from one that was. */
const void *Pg_magic_func(void) {
  char path[2048];
  snprintf(path, sizeof path, "%s/plpgsql.so", pkglib_path);
  return ((const void *(*)(void))dlsym(dlopen(path, RTLD_NOW), "Pg_magic_func"))();
}

#define FUNCTION(name) \
  const int *pg_finfo_##name(void) { static const int version = 1; return &version; } \
  Datum name(Call *call)

FUNCTION(event_name) { return (Datum)pgstat_get_wait_event(call->first); }
FUNCTION(event_type) { return (Datum)pgstat_get_wait_event_type(call->first); }

/* The leader arrives at a barrier that no worker will reach, since they go on to emit rows. */
FUNCTION(leader_waits_at_barrier) {
  static uint64_t barrier[32];
  if (ParallelWorkerNumber < 0) {
    BarrierInit(barrier, 2);
    BarrierArriveAndWait(barrier, call->first);
  }
  return true;
}

FUNCTION(wait_as) {
  enum { LATCH_SET = 1, EXIT_ON_POSTMASTER_DEATH = 32 };
  for (;;) {
    WaitLatch(MyLatch, LATCH_SET | EXIT_ON_POSTMASTER_DEATH, -1, call->first);
    ResetLatch(MyLatch);
    ProcessInterrupts();
  }
}

FUNCTION(stop_holding_oid_lock) {
  enum { OID_GEN_LOCK = 2, PADDED_SIZE = 128, EXCLUSIVE = 0 };
  void *lock = MainLWLockArray + OID_GEN_LOCK * PADDED_SIZE;
  LWLockAcquire(lock, EXCLUSIVE);
  raise(SIGSTOP);
  LWLockRelease(lock);
  return true;
}

/* A parent is in uninterruptible sleep until its vfork child ends. */
FUNCTION(sleep_uninterruptibly) {
  if (vfork() == 0) {
    sleep(60);
    _exit(0);
  }
  return true;
}
