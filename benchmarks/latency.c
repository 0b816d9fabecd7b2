/* For latency.py: reads states from stdin as floats, and prints each call's nanoseconds. */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <time.h>

#include "controller.h"

static struct {
  float qpos[CONTROLLER_JOINTS], qvel[CONTROLLER_JOINTS], target_pos[3], target_vel[3], time;
} row;

int main(void) {
  controller_state state;
  controller_reset(&state);
  while (fread(&row, sizeof row, 1, stdin) == 1) {
    struct timespec began, ended;
    float torque[CONTROLLER_JOINTS];
    clock_gettime(CLOCK_MONOTONIC, &began);
    const controller_status status = controller_step(&state, row.qpos, row.qvel, row.target_pos,
                                                     row.target_vel, row.time, torque);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    if (status == CONTROLLER_BAD_INPUT) return 1;
    printf("%lld\n", (ended.tv_sec - began.tv_sec) * 1000000000LL + ended.tv_nsec - began.tv_nsec);
  }
  return 0;
}
