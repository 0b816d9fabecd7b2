/* What machine.h needs of lanes on a CPU: sums across them, and a dense layer that they share. */
#include <stddef.h>

#define DEVICE static
#define UNROLLED(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < (count); index++)
enum { SUMS = 8 }; /* that run at once, which hides the latency of a multiply-add */

typedef float loose_lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* Spare lanes repeat the last episode, so that they stay finite. */
static lanes lanes_gather(const float *first, int row, int episodes) {
  float result[LANES];
  for (int lane = 0; lane < LANES; lane++) result[lane] = first[(lane < episodes ? lane : episodes - 1) * (ptrdiff_t)row];
  return *(loose_lanes *)result;
}

static void lanes_add_sum(float *total, lanes values) {
  float sum = 0.0f;
  UNROLLED(lane, LANES) sum += values[lane];
  *total += sum;
}

/* out[j] is the sum over i of in[i] * weights[i * in_step + j * out_step], for SUMS or fewer j. */
INLINE void sums_of_products(lanes *out, const lanes *in, int inputs, const float *weights, int in_step, int out_step, int outputs) {
  lanes sums[SUMS];
  const float *columns[SUMS];
  UNROLLED(j, SUMS) sums[j] = ALL(0.0f), columns[j] = weights + (j < outputs ? j : 0) * out_step;
  for (ptrdiff_t i = 0, row = 0; i < inputs; i++, row += in_step) UNROLLED(j, SUMS) sums[j] += in[i] * columns[j][row];
  UNROLLED(j, SUMS) out[j] = sums[j];
}

/* `at` names the slots of the inputs, and then those of the outputs. */
static void dense(lanes *value, const int *at, int rows, int columns, const float *weights) {
  lanes in[rows], out[SUMS];
  for (int i = 0; i < rows; i++) in[i] = value[at[i]];
  for (int first = 0; first < columns; first += SUMS) {
    sums_of_products(out, in, rows, weights + first, columns, 1, columns - first);
    for (int j = 0; j < SUMS && first + j < columns; j++) value[at[rows + first + j]] = out[j];
  }
}

/* It adds zeros to up to LANES floats past the end of `gradient`. */
static void dense_adjoint(const lanes *value, lanes *bar, const int *at, int rows, int columns, const float *weights, float *gradient) {
  lanes seeds[columns], out[SUMS];
  for (int j = 0; j < columns; j++) seeds[j] = bar[at[rows + j]];
  for (int first = 0; first < rows; first += SUMS) {
    sums_of_products(out, seeds, columns, weights + first * columns, 1, columns, rows - first);
    for (int i = 0; i < SUMS && first + i < rows; i++) bar[at[first + i]] += out[i];
  }
  /* The weights' gradient is a sum over lanes, so here the vectors run along the columns. */
  for (int first = 0; first < columns; first += LANES) {
    float turned[LANES][LANES] = {{0.0f}};
    lanes by_lane[LANES];
    for (int j = 0; j < LANES && first + j < columns; j++) UNROLLED(lane, LANES) turned[lane][j] = ((const float *)(seeds + first + j))[lane];
    UNROLLED(lane, LANES) by_lane[lane] = *(loose_lanes *)turned[lane];
    for (int i = 0; i < rows; i++) {
      const float *in = (const float *)(value + at[i]);
      lanes sums[4];
      UNROLLED(lane, 4) sums[lane] = in[lane] * by_lane[lane];
      UNROLLED(lane, LANES - 4) sums[lane % 4] += in[lane + 4] * by_lane[lane + 4];
      *(loose_lanes *)(gradient + i * columns + first) += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
  }
}
