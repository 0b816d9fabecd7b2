/* What machine.h needs of lanes on a GPU: each thread of a warp is a lane, with an episode of its own.
 *
 * A warp's slots are interleaved, so that its threads read neighbouring floats. */
#include <math.h>
#include <stddef.h>

#define LANES 32
#define LANE ((int)threadIdx.x)
#define DEVICE static __device__
#define restrict __restrict__
#define ALL(value) (value)
#define LIBM_1(function, a) function(a)
#define LIBM_2(function, a, b) function(a, b)
#define AT(slots, index) slots[(ptrdiff_t)LANES * (index)]

typedef float lanes;

DEVICE inline lanes lanes_lt(lanes a, lanes b) { return a < b; }
DEVICE inline lanes lanes_le(lanes a, lanes b) { return a <= b; }
DEVICE inline lanes lanes_eq(lanes a, lanes b) { return a == b; }
DEVICE inline lanes lanes_wins(lanes a, lanes b) { return a == b ? 0.5f : a > b; }
DEVICE inline lanes lanes_select(lanes test, lanes a, lanes b) { return test != 0.0f ? b : a; }
DEVICE inline lanes lanes_abs(lanes a) { return fabsf(a); }
/* As in XLA, a NaN on either side comes through. */
DEVICE inline lanes lanes_max(lanes a, lanes b) { return a > b || a != a ? a : b; }
DEVICE inline lanes lanes_min(lanes a, lanes b) { return a < b || a != a ? a : b; }
DEVICE inline int lanes_any(lanes a) { return a != 0.0f; }
DEVICE inline lanes lanes_sqrt(lanes a) { return sqrtf(a); }
DEVICE inline lanes lanes_sin(lanes a) { return sinf(a); }
DEVICE inline lanes lanes_cos(lanes a) { return cosf(a); }
DEVICE inline lanes lanes_tanh(lanes a) { return tanhf(a); }

/* Spare lanes repeat the last episode, so that they stay finite. */
DEVICE lanes lanes_gather(const float *first, int row, int episodes) {
  return first[(ptrdiff_t)row * (LANE < episodes ? LANE : episodes - 1)];
}

/* Each warp has sums of its own, so nothing is atomic and every run rounds alike. */
DEVICE void lanes_add_sum(float *total, lanes value) {
  for (int apart = LANES / 2; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  if (LANE == 0) *total += value;
  __syncwarp();
}

/* `at` names the slots of the inputs, and then those of the outputs. */
DEVICE void dense(lanes *value, const int *at, int rows, int columns, const float *weights) {
  for (int first = 0; first < columns; first += 8) {
    lanes sums[8] = {0.0f};
    for (int i = 0; i < rows; i++) {
      const lanes in = AT(value, at[i]);
#pragma unroll
      for (int j = 0; j < 8; j++) sums[j] += first + j < columns ? in * weights[i * columns + first + j] : 0.0f;
    }
#pragma unroll
    for (int j = 0; j < 8; j++)
      if (first + j < columns) AT(value, at[rows + first + j]) = sums[j];
  }
}

DEVICE void dense_adjoint(lanes *bar, const int *at, int rows, int columns, const float *weights) {
  for (int i = 0; i < rows; i++) {
    lanes sum = 0.0f;
    for (int j = 0; j < columns; j++) sum += AT(bar, at[rows + j]) * weights[i * columns + j];
    AT(bar, at[i]) += sum;
  }
}

/* The weights' gradient is a sum over lanes, so here each thread takes columns, and reads all lanes. */
DEVICE void add_outer_product(const lanes *value, const lanes *bar, const int *at, int rows, int columns, float *gradient) {
  for (int j = LANE; j < columns; j += LANES) {
    lanes seeds[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) seeds[lane] = (&AT(bar, at[rows + j]))[lane - LANE];
    for (int i = 0; i < rows; i++) {
      const lanes *in = &AT(value, at[i]) - LANE;
      lanes sum = 0.0f;
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) sum += in[lane] * seeds[lane];
      gradient[i * columns + j] += sum;
    }
  }
}

DEVICE void dense_gradient(const lanes *value, const lanes *bar, const int *at, int uses, int rows, int columns, float *gradient) {
  __syncwarp();
  for (; uses; uses--, at += rows + columns) add_outer_product(value, bar, at, rows, columns, gradient);
  __syncwarp();
}
