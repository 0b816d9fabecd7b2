"""The thread pool of the CPU kernels, driven from C."""

from mjx_insert.codegen.compiler import build_library
from mjx_insert.codegen.runtime import read_headers

FORK_IN_A_JOB = """
#include <signal.h>
#include <sys/wait.h>

/* Neither of two such parts ends before the other has begun, so they need two threads. */
static void meet(void *context, int part, int thread) {
  atomic_int *arrived = context;
  (*arrived)++;
  while (*arrived < 2) sched_yield();
}

static void fork_and_wait(void *status, int part, int thread) {
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGALRM, SIG_DFL);
    alarm(20); /* This ends a child that hangs. */
    atomic_int arrived = 0;
    run_job((Job){meet, &arrived, .parts = 2, .threads = 2});
    _exit(0);
  }
  waitpid(child, status, 0);
}

int status_of_child(void) {
  int status = -1;
  run_job((Job){fork_and_wait, &status, .parts = 1, .threads = 2});
  return status;
}
"""


def test_a_process_that_is_forked_during_a_job_runs_its_own_jobs_on_new_workers():
    library = build_library(f"#include <stdint.h>\n{read_headers('thread_pool.h')}{FORK_IN_A_JOB}")
    assert library.status_of_child() == 0
