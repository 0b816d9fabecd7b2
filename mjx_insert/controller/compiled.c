/* The entry point of a `CompiledController`, which follows control_step.c.in in float64. */

/* This is `_Call` in compiled.py. */
struct call {
  struct policy policy;
  const real *observation;
  real *memory;
  real *command;
};

/* These are the operations of `silu` in mlp.py, so that the results are NumPy's. */
static void silu(real *values, int32_t count) {
  for (int32_t index = 0; index < count; index++) {
    const real half = 0.5 * values[index];
    values[index] = half + half * tanh(half);
  }
}

/* Run one control step, and return the guard's code. */
int control(const struct call *call) {
  real scratch[2 * call->policy.width];
  const struct step_result result = run_policy(&call->policy, call->memory, call->observation,
                                               scratch, call->command, call->memory);
  return result.status;
}
