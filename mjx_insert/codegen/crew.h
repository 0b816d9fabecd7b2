/* Threads that stay from call to call. To wake one can take as long as a whole batch, so each keeps
 * looking for work for a while before it sleeps. The caller works too, and waits for no sleeper. */
#include <stdatomic.h>
#include <time.h>

#define AWAKE_SECONDS 0.003

static void run_part(int part, int thread);

static struct {
  pthread_mutex_t lock;
  pthread_cond_t bell;
  atomic_int untaken, unfinished, sleepers;
  int helpers, core;
  pthread_t threads[MAX_THREADS];
} crew = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int take_part(int thread) {
  int left = crew.untaken;
  if (!left || !atomic_compare_exchange_strong(&crew.untaken, &left, left - 1)) return 0;
  run_part(left - 1, thread);
  crew.unfinished--;
  return 1;
}

static void *help(void *number) {
  const int thread = (intptr_t)number;
  for (;;) {
    for (double until = seconds() + AWAKE_SECONDS; seconds() < until; sched_yield())
      while (take_part(thread)) until = seconds() + AWAKE_SECONDS;
    pthread_mutex_lock(&crew.lock);
    crew.sleepers++;
    if (!crew.untaken) pthread_cond_wait(&crew.bell, &crew.lock);
    crew.sleepers--;
    pthread_mutex_unlock(&crew.lock);
  }
  return NULL;
}

/* XLA calls from one thread and then another, and Linux leaves a busy helper on the caller's core. */
static void keep_apart(void) {
#ifdef __linux__
  cpu_set_t others;
  if (crew.core == sched_getcpu() || sched_getaffinity(0, sizeof others, &others)) return;
  crew.core = sched_getcpu();
  CPU_CLR(crew.core, &others);
  for (int i = 0; i < crew.helpers; i++) pthread_setaffinity_np(crew.threads[i], sizeof others, &others);
#endif
}

/* One caller at a time. */
static void run_parts(int parts, int threads) {
  while (crew.helpers + 1 < threads && !pthread_create(crew.threads + crew.helpers, NULL, help, (void *)(intptr_t)(crew.helpers + 1)))
    crew.helpers++, crew.core = -1;
  if (parts > 1) keep_apart();
  crew.unfinished = parts;
  crew.untaken = parts;
  if (parts > 1 && crew.sleepers) {
    pthread_mutex_lock(&crew.lock);
    pthread_cond_broadcast(&crew.bell);
    pthread_mutex_unlock(&crew.lock);
  }
  while (crew.unfinished)
    if (!take_part(0)) sched_yield();
}
