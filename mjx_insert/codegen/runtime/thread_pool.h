/* The thread pool that all CPU kernels of a process share.
 *
 * A job is cut into parts, which the threads claim one at a time. The caller works too, as thread
 * 0, so it never waits for a worker to wake up. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#define MAX_THREADS 64

typedef struct {
  void (*run_part)(void *context, int part, int thread);
  void *context;
  int parts;
  int threads; /* The most threads that may take part, with the caller. */
  /* How long the workers look for the next job before they sleep. To wake one can take as long as
   * a whole batch of episodes. */
  int spin_microseconds;
} Job;

/* A job's unclaimed parts share one atomic number with its limit on threads, so that a worker
 * cannot claim a part under the limit of an earlier job. */
#define QUEUE(unclaimed, threads) ((unclaimed) * (MAX_THREADS + 1) + (threads))
#define UNCLAIMED(queue) ((queue) / (MAX_THREADS + 1))
#define THREAD_LIMIT(queue) ((queue) % (MAX_THREADS + 1))

typedef struct {
  pthread_mutex_t job_lock;   /* The pool runs one job at a time. */
  pthread_mutex_t sleep_lock; /* The mutex of the condition variables. */
  Job job;
  atomic_int queue;
  atomic_int unfinished_parts;
  atomic_int sleeping_workers;
  atomic_int spin_microseconds; /* A copy of `job`'s, which idle workers may read. */
  int workers;     /* They are the threads 1 to `workers`. */
  int caller_core; /* The core that the workers keep off, or -1. */
  pthread_t threads[MAX_THREADS];
  pthread_cond_t wake_up[MAX_THREADS];
} ThreadPool;

/* Each library has a pool, and build.py points every library at the first one's pool. */
static ThreadPool own_pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
ThreadPool *mjx_insert_thread_pool = &own_pool;

/* A forked process has none of its parent's workers, and no thread that would release a lock. */
static void reset_own_pool(void) {
  own_pool = (ThreadPool){PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
}

__attribute__((constructor)) static void reset_own_pool_after_every_fork(void) {
  pthread_atfork(NULL, NULL, reset_own_pool);
}

/* Return how many threads to use: as many as wanted, up to the cores that this process may use. */
static int usable_threads(int64_t wanted) {
  if (wanted <= 1) return 1;
  int64_t cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  if (cores > MAX_THREADS) cores = MAX_THREADS;
  return wanted < cores ? wanted : cores;
}

static double monotonic_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int has_part_for(int queue, int thread) {
  return UNCLAIMED(queue) > 0 && thread < THREAD_LIMIT(queue);
}

/* Claim and run parts until none is left for this thread. Return whether it ran any. */
static int run_unclaimed_parts(ThreadPool *pool, int thread) {
  int ran_any = 0;
  for (int queue = pool->queue; has_part_for(queue, thread); queue = pool->queue) {
    if (!atomic_compare_exchange_strong(&pool->queue, &queue, queue - QUEUE(1, 0))) continue;
    pool->job.run_part(pool->job.context, UNCLAIMED(queue) - 1, thread);
    pool->unfinished_parts--;
    ran_any = 1;
  }
  return ran_any;
}

static void sleep_until_woken(ThreadPool *pool, int thread) {
  pthread_mutex_lock(&pool->sleep_lock);
  pool->sleeping_workers++;
  if (!has_part_for(pool->queue, thread)) {
    pthread_cond_wait(&pool->wake_up[thread], &pool->sleep_lock);
  }
  pool->sleeping_workers--;
  pthread_mutex_unlock(&pool->sleep_lock);
}

static void *worker_main(void *thread_number) {
  ThreadPool *pool = mjx_insert_thread_pool;
  const int thread = (intptr_t)thread_number;
  for (;;) {
    double idle_since = monotonic_seconds();
    do {
      if (run_unclaimed_parts(pool, thread)) idle_since = monotonic_seconds();
      sched_yield();
    } while (monotonic_seconds() - idle_since < 1e-6 * pool->spin_microseconds);
    sleep_until_woken(pool, thread);
  }
  return NULL;
}

/* Start workers until there are enough. If one cannot start, the other threads do its work. */
static void start_workers(ThreadPool *pool, int threads) {
  for (int thread = pool->workers + 1; thread < threads; thread++) {
    pthread_cond_init(&pool->wake_up[thread], NULL);
    if (pthread_create(&pool->threads[thread], NULL, worker_main, (void *)(intptr_t)thread)) return;
    pool->workers = thread;
    pool->caller_core = -1;
  }
}

/* XLA calls from one thread and then from another, and Linux would leave a busy worker on the
 * caller's core. */
static void keep_workers_off_this_core(ThreadPool *pool) {
#ifdef __linux__
  const int core = sched_getcpu();
  cpu_set_t others;
  if (core == pool->caller_core || sched_getaffinity(0, sizeof others, &others)) return;
  pool->caller_core = core;
  CPU_CLR(core, &others);
  for (int thread = 1; thread <= pool->workers; thread++) {
    pthread_setaffinity_np(pool->threads[thread], sizeof others, &others);
  }
#endif
}

static void wake_workers(ThreadPool *pool, int threads) {
  if (!pool->sleeping_workers) return;
  pthread_mutex_lock(&pool->sleep_lock);
  for (int thread = 1; thread < threads && thread <= pool->workers; thread++) {
    pthread_cond_signal(&pool->wake_up[thread]);
  }
  pthread_mutex_unlock(&pool->sleep_lock);
}

/* Run every part of a job, and return when all are finished. */
static void run_job(Job job) {
  if (job.threads == 1) {
    for (int part = 0; part < job.parts; part++) job.run_part(job.context, part, 0);
    return;
  }
  ThreadPool *pool = mjx_insert_thread_pool;
  pthread_mutex_lock(&pool->job_lock);
  start_workers(pool, job.threads);
  keep_workers_off_this_core(pool);
  pool->job = job;
  pool->spin_microseconds = job.spin_microseconds;
  pool->unfinished_parts = job.parts;
  pool->queue = QUEUE(job.parts, job.threads);
  wake_workers(pool, job.threads);
  run_unclaimed_parts(pool, 0);
  while (pool->unfinished_parts) sched_yield();
  pthread_mutex_unlock(&pool->job_lock);
}
