/* The GPU's counterpart of simd.h and cpu_reductions.h: each thread of a warp is a lane, with an
 * episode of its own.
 *
 * A warp's slots are interleaved, so that its threads read neighbouring floats. */
#include <math.h>
#include <stddef.h>

#define LANES 32
#define LANE ((int)threadIdx.x)
#define DEVICE static __device__
#define INLINE DEVICE inline
#define NOINLINE DEVICE __noinline__
#define UNROLL _Pragma("unroll")
#define restrict __restrict__
#define BROADCAST(value) (value)
#define LIBM_1(function, a) function(a)
#define LIBM_2(function, a, b) function(a, b)
#define AT(slots, index) slots[(ptrdiff_t)LANES * (index)]

typedef float lanes;

INLINE lanes lanes_lt(lanes a, lanes b) { return a < b; }
INLINE lanes lanes_le(lanes a, lanes b) { return a <= b; }
INLINE lanes lanes_eq(lanes a, lanes b) { return a == b; }
INLINE lanes lanes_heaviside(lanes a, lanes b) { return a == b ? 0.5f : a > b; }
INLINE lanes lanes_select(lanes test, lanes a, lanes b) { return test != 0.0f ? b : a; }
INLINE lanes lanes_abs(lanes a) { return fabsf(a); }
/* As in XLA, a NaN on either side comes through. */
INLINE lanes lanes_max(lanes a, lanes b) { return a > b || a != a ? a : b; }
INLINE lanes lanes_min(lanes a, lanes b) { return a < b || a != a ? a : b; }
INLINE int lanes_any(lanes a) { return a != 0.0f; }
INLINE lanes lanes_sqrt(lanes a) { return sqrtf(a); }
INLINE lanes lanes_sin(lanes a) { return sinf(a); }
INLINE lanes lanes_cos(lanes a) { return cosf(a); }
INLINE lanes lanes_tanh(lanes a) { return tanhf(a); }

/* Load one float from each episode's row. Spare lanes repeat the last one, and so stay finite. */
DEVICE lanes lanes_gather(const float *first, int row_length, int episodes) {
  return first[(ptrdiff_t)row_length * (LANE < episodes ? LANE : episodes - 1)];
}

/* Add the sum of all lanes to a total. Each warp has totals of its own, so nothing is atomic and
 * every run rounds alike. */
DEVICE void lanes_add_sum(float *total, lanes value) {
  for (int distance = LANES / 2; distance; distance /= 2) {
    value += __shfl_xor_sync(~0u, value, distance);
  }
  if (LANE == 0) *total += value;
  __syncwarp();
}

/* Add to a layer's gradient the outer product of its inputs and its outputs' cotangents. That is a
 * sum over lanes, so here each thread takes some columns, and reads the slots of all lanes. */
DEVICE void add_outer_product(const lanes *values, const lanes *cotangents, const int *slots,
                              int rows, int columns, float *gradient) {
  for (int j = LANE; j < columns; j += LANES) {
    const lanes *first_lane = &AT(cotangents, slots[rows + j]) - LANE;
    lanes column[LANES];
    UNROLL for (int lane = 0; lane < LANES; lane++) column[lane] = first_lane[lane];
    for (int i = 0; i < rows; i++) {
      const lanes *inputs = &AT(values, slots[i]) - LANE;
      lanes sum = 0.0f;
      UNROLL for (int lane = 0; lane < LANES; lane++) sum += inputs[lane] * column[lane];
      gradient[i * columns + j] += sum;
    }
  }
}

/* Add the gradient of a dense layer's weights, summed over all its uses and all lanes. */
DEVICE void dense_gradient(const lanes *values, const lanes *cotangents, const int *slots, int uses,
                           int rows, int columns, float *gradient) {
  __syncwarp();
  for (int use = 0; use < uses; use++, slots += rows + columns) {
    add_outer_product(values, cotangents, slots, rows, columns, gradient);
  }
  __syncwarp();
}
