/* How many threads a kernel may use. */
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#define MAX_THREADS 64

static int threads_for(int64_t wanted) {
  if (wanted <= 1) return 1;
  int64_t cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  if (cores > MAX_THREADS) cores = MAX_THREADS;
  return wanted < cores ? wanted : cores;
}
