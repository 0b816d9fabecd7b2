/* What machine.h needs of lanes on a CPU: sums across them, and a dense layer that they share. */
#include <stddef.h>

#define DEVICE static
#define APART static __attribute__((noinline)) /* inside the machine, its pointers would be spilled */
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
  for (ptrdiff_t row = 0; row < inputs * in_step; row += in_step, in++) UNROLLED(j, SUMS) sums[j] += *in * columns[j][row];
  UNROLLED(j, SUMS) out[j] = sums[j];
}

/* `at` names the slots of the inputs, and then those of the outputs. */
APART void dense(lanes *value, const int *at, int rows, int columns, const float *weights) {
  lanes in[rows], out[SUMS];
  for (int i = 0; i < rows; i++) in[i] = value[at[i]];
  for (int first = 0; first < columns; first += SUMS) {
    if (first + SUMS <= columns) sums_of_products(out, in, rows, weights + first, columns, 1, SUMS);
    else sums_of_products(out, in, rows, weights + first, columns, 1, columns - first);
    for (int j = 0; j < SUMS && first + j < columns; j++) value[at[rows + first + j]] = out[j];
  }
}

APART void dense_adjoint(lanes *bar, const int *at, int rows, int columns, const float *weights) {
  lanes seeds[columns], out[SUMS];
  for (int j = 0; j < columns; j++) seeds[j] = bar[at[rows + j]];
  for (int first = 0; first < rows; first += SUMS) {
    sums_of_products(out, seeds, columns, weights + first * columns, 1, columns, rows - first);
    for (int i = 0; i < SUMS && first + i < rows; i++) bar[at[first + i]] += out[i];
  }
}

#if LANES == 16
#define ZIP(n) n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19, n + 4, n + 20, n + 5, n + 21, n + 6, n + 22, n + 7, n + 23
#else
#define ZIP(n) n, n + 8, n + 1, n + 9, n + 2, n + 10, n + 3, n + 11
#endif
#ifdef __clang__
#define INTERLEAVE(a, b, from) __builtin_shufflevector(a, b, ZIP(from))
#else
#define INTERLEAVE(a, b, from) __builtin_shuffle(a, b, (bits){ZIP(from)})
#endif

/* Each perfect shuffle moves one bit of an element's row into its column. */
INLINE void transpose(lanes *square) {
  UNROLLED(round, LANES == 16 ? 4 : 3) {
    lanes old[LANES];
    UNROLLED(i, LANES) old[i] = square[i];
    UNROLLED(i, LANES / 2) {
      square[2 * i] = INTERLEAVE(old[i], old[i + LANES / 2], 0);
      square[2 * i + 1] = INTERLEAVE(old[i], old[i + LANES / 2], LANES / 2);
    }
  }
}

enum { USES = 16, ROWS = 6 }; /* a tile of ROWS by two vectors fills the registers of AVX2 */

/* The weights' gradient from at most USES uses of a layer. It is a sum over lanes, so here the
 * vectors run along the columns. It adds zeros to up to 2 * LANES floats past the end of `gradient`. */
APART void add_outer_products(const lanes *value, const lanes *bar, const int *at, int uses, int rows, int columns, float *gradient) {
  const int width = rows + columns;
  for (int first = 0; first < columns; first += 2 * LANES) {
    lanes turned[USES][LANES][2];
    for (int use = 0; use < uses; use++)
      for (int half = 0, left = first; half < 2; half++, left += LANES) {
        lanes square[LANES];
        UNROLLED(j, LANES) square[j] = left + j < columns ? bar[at[use * width + rows + left + j]] : ALL(0.0f);
        transpose(square);
        UNROLLED(lane, LANES) turned[use][lane][half] = square[lane];
      }
    for (int top = 0; top < rows; top += ROWS) {
      lanes left[ROWS], right[ROWS];
      UNROLLED(i, ROWS) left[i] = right[i] = ALL(0.0f);
      for (int use = 0; use < uses; use++) {
        const float *in[ROWS];
        UNROLLED(i, ROWS) in[i] = (const float *)(value + at[use * width + (top + i < rows ? top + i : top)]);
        for (ptrdiff_t lane = 0; lane < LANES; lane++) {
          const lanes a = turned[use][lane][0], b = turned[use][lane][1];
          UNROLLED(i, ROWS) left[i] += in[i][lane] * a, right[i] += in[i][lane] * b;
        }
      }
      UNROLLED(i, ROWS) if (top + i < rows) {
        loose_lanes *total = (loose_lanes *)(gradient + (top + i) * columns + first);
        total[0] += left[i], total[1] += right[i];
      }
    }
  }
}

static void dense_gradient(const lanes *value, const lanes *bar, const int *at, int uses, int rows, int columns, float *gradient) {
  for (; uses > 0; uses -= USES, at += USES * (rows + columns))
    add_outer_products(value, bar, at, uses < USES ? uses : USES, rows, columns, gradient);
}
