/* The timer of latency.py. It reads each call's arguments as floats, and writes that call's time in
 * nanoseconds and its command as doubles. */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <time.h>

#include "controller.h"

static struct {
  float qpos[CONTROLLER_JOINTS];
  float qvel[CONTROLLER_JOINTS];
  float target_pos[3];
  float target_vel[3];
  float time;
  float yaw;
#if CONTROLLER_PICKS
  float pick_pos[3];
#endif
} row;

int main(void) {
  controller_state state;
  controller_reset(&state);
  while (fread(&row, sizeof row, 1, stdin) == 1) {
    struct timespec began, ended;
    float command[CONTROLLER_JOINTS];
    clock_gettime(CLOCK_MONOTONIC, &began);
#if CONTROLLER_PICKS
    const controller_status status =
        controller_command_with_pick(&state, row.qpos, row.qvel, row.target_pos, row.target_vel,
                                     row.time, row.yaw, row.pick_pos, command);
#else
    const controller_status status = controller_command(
        &state, row.qpos, row.qvel, row.target_pos, row.target_vel, row.time, row.yaw, command);
#endif
    clock_gettime(CLOCK_MONOTONIC, &ended);
    if (status == CONTROLLER_BAD_INPUT) return 1;
    double result[1 + CONTROLLER_JOINTS];
    result[0] = (ended.tv_sec - began.tv_sec) * 1e9 + (ended.tv_nsec - began.tv_nsec);
    for (int joint = 0; joint < CONTROLLER_JOINTS; joint++) result[1 + joint] = command[joint];
    if (fwrite(result, sizeof result, 1, stdout) != 1) return 1;
  }
  return 0;
}
