/* The loop of `simulate` around C MuJoCo. compiled.py fills in the traced parts. */
#include <math.h>
#include <string.h>

enum { JOINTS = $joints, DOFS = $dofs, STATE = $state, HOLD = $hold, STEPS = $steps, HELD = $held };
enum { ROW = $row, FULL_STATE = $full_state };

/* In the order of `CompiledLoop.run`. */
typedef struct {
  void (*step)(const void *model, void *data);
  void (*get_state)(const void *model, const void *data, double *state, int parts);
  int (*control)(const void *controller);
  const void *controller, *holding_model, *empty_model;
  void *data;
  double *observation, *command, *qvel, *ctrl, *warmstart, *gravcomp, *sensordata;
  double *constants, *rows, *travel, *fixed, *carried, *states, *sensors, *torques;
} Episode;

static void measure(const double *k, const double *state, const double *row, const double *fixed,
                    double *restrict observation) {
$measure
}

static void actuate(const double *k, const double *command, const double *gravcomp, const double *fixed,
                    double *carried, double *restrict drive, double *restrict torques) {
$actuate
}

/* Returns the guard's last code, or -1 for a command that is not finite. */
int run(const Episode *e, int sensors) {
  double drive[HOLD * JOINTS], *state = e->states;
  int code = 0;
  for (int step = 0; step < STEPS; step++) {
    const void *model = step < HELD ? e->holding_model : e->empty_model;
    measure(e->constants, state, e->rows + step * ROW, e->fixed, e->observation);
    code = e->control(e->controller);
    for (int joint = 0; joint < JOINTS; joint++)
      if (!isfinite(e->command[joint])) return -1;
    actuate(e->constants, e->command, e->gravcomp, e->fixed, e->carried, drive, e->torques + step * 3 * JOINTS);
    memcpy(e->qvel + DOFS, e->travel + 3 * step, 3 * sizeof(double));
    memcpy(state + 1 + STATE / 2 + DOFS, e->qvel + DOFS, 3 * sizeof(double));
    memset(e->warmstart, 0, STATE / 2 * sizeof(double));
    for (int substep = 0; substep < HOLD; substep++) {
      memcpy(e->ctrl, drive + substep * JOINTS, JOINTS * sizeof(double));
      e->step(model, e->data);
      e->get_state(model, e->data, state += STATE, FULL_STATE);
      memcpy(e->sensors + (step * HOLD + substep) * sensors, e->sensordata, sensors * sizeof(double));
    }
  }
  return code;
}
