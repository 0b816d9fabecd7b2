/* Runs a program of assembly.py on one episode in each lane: forward, and then backward.
 *
 * Slot n has its value at AT(value, n), and its cotangent at AT(bar, n). */
enum { END, LOAD_CONSTANT, LOAD_WEIGHT, LOAD_INPUT, STORE_OUTPUT, SEED, STORE_GRADIENT };
enum { DENSE = 7, DENSE_ADJOINT, DENSE_GRADIENT, CALL, CALL_ADJOINT };

typedef struct {
  const int *code;
  const float *constants, *weights;
  const float *inputs; /* a row for each episode, from that of the first lane on */
  int row, episodes;   /* the length of a row, and how many lanes have one */
  float *outputs, *gradient; /* sums, to which each lane adds its share */
} Batch;

#define EACH(width) for (; count; count--, at += (width))

DEVICE void run_program(const Batch *batch, lanes share, lanes *restrict value, lanes *restrict bar) {
  const int *at = batch->code + 1;
  for (;;) {
    const int code = *at++;
    int count = *at++;
    switch (code) {
    case END: return;
    case LOAD_CONSTANT: EACH(2) AT(value, at[0]) = ALL(batch->constants[at[1]]); break;
    case LOAD_WEIGHT: EACH(2) AT(value, at[0]) = ALL(batch->weights[at[1]]); break;
    case LOAD_INPUT: EACH(2) AT(value, at[0]) = lanes_gather(batch->inputs + at[1], batch->row, batch->episodes); break;
    case STORE_OUTPUT: EACH(2) lanes_add_sum(batch->outputs + at[1], share * AT(value, at[0])); break;
    case SEED: /* only now, so that the cotangents are still in the cache when they are needed */
      for (int slot = 0, slots = batch->code[0]; slot < slots; slot++) AT(bar, slot) = ALL(0.0f);
      EACH(2) AT(bar, at[0]) = share;
      break;
    case STORE_GRADIENT: EACH(2) lanes_add_sum(batch->gradient + at[1], AT(bar, at[0])); break;
    case DENSE:
    case DENSE_ADJOINT:
    case DENSE_GRADIENT: {
      const int rows = at[0], columns = at[1], offset = at[2];
      at += 3;
      if (code == DENSE_GRADIENT) dense_gradient(value, bar, at, count, rows, columns, batch->gradient + offset);
      EACH(rows + columns) {
        if (code == DENSE) dense(value, at, rows, columns, batch->weights + offset);
        if (code == DENSE_ADJOINT) dense_adjoint(bar, at, rows, columns, batch->weights + offset);
      }
    } break;
    case CALL:
    case CALL_ADJOINT: {
      const int width = at[0] + at[1], routine = at[2];
      const float *constants = batch->constants + at[3];
      at += 4;
      EACH(width) CALL_ROUTINE(routine, value, code == CALL ? NULL : bar, at, constants);
    } break;
    /* OPERATIONS */
    }
  }
}
