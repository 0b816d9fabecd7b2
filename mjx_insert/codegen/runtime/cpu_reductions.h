/* The operations of vm.h that cross SIMD lanes, on a CPU. cuda_warp.h has them for a GPU. */

typedef float unaligned_lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* Load one float from each episode's row. Spare lanes repeat the last one, and so stay finite. */
static lanes lanes_gather(const float *first, int row_length, int episodes) {
  float gathered[LANES];
  for (int lane = 0; lane < LANES; lane++) {
    gathered[lane] = first[(lane < episodes ? lane : episodes - 1) * (ptrdiff_t)row_length];
  }
  return *(unaligned_lanes *)gathered;
}

/* Add the sum of all lanes to a total. */
static void lanes_add_sum(float *total, lanes values) {
  float sum = 0.0f;
  UNROLL for (int lane = 0; lane < LANES; lane++) sum += values[lane];
  *total += sum;
}

/* INTERLEAVE takes the elements of a and b in turn, from the index `from` on. */
#define ZIP_4(n) n, n + LANES, n + 1, n + 1 + LANES, n + 2, n + 2 + LANES, n + 3, n + 3 + LANES
#if LANES == 16
#define LOG2_LANES 4
#define ZIP(n) ZIP_4(n), ZIP_4(n + 4)
#else
#define LOG2_LANES 3
#define ZIP(n) ZIP_4(n)
#endif
#ifdef __clang__
#define INTERLEAVE(a, b, from) __builtin_shufflevector(a, b, ZIP(from))
#else
#define INTERLEAVE(a, b, from) __builtin_shuffle(a, b, (int_lanes){ZIP(from)})
#endif

/* Transpose LANES vectors. Each perfect shuffle moves one bit of an element's row to its column. */
INLINE void transpose(lanes *square) {
  UNROLL for (int round = 0; round < LOG2_LANES; round++) {
    lanes old[LANES];
    UNROLL for (int i = 0; i < LANES; i++) old[i] = square[i];
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      square[2 * i] = INTERLEAVE(old[i], old[i + LANES / 2], 0);
      square[2 * i + 1] = INTERLEAVE(old[i], old[i + LANES / 2], LANES / 2);
    }
  }
}

/* A tile of TILE_ROWS rows by two vectors of columns fills the registers of AVX2. */
enum { TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES, MAX_USES = 16 };

/* Add to a layer's gradient the outer products of its inputs and its outputs' cotangents, from at
 * most MAX_USES uses. That is a sum over lanes, so here the vectors run along the columns. It adds
 * zeros to up to TILE_COLUMNS floats past the end of `gradient`. */
NOINLINE void add_outer_products(const lanes *values, const lanes *cotangents, const int *slots,
                                 int uses, int rows, int columns, float *gradient) {
  const int slots_per_use = rows + columns;
  for (int first_column = 0; first_column < columns; first_column += TILE_COLUMNS) {
    lanes transposed[MAX_USES][LANES][2];
    for (int use = 0; use < uses; use++) {
      const int *output_slots = slots + use * slots_per_use + rows;
      for (int half = 0; half < 2; half++) {
        lanes square[LANES];
        UNROLL for (int j = 0; j < LANES; j++) {
          const int column = first_column + half * LANES + j;
          square[j] = column < columns ? cotangents[output_slots[column]] : BROADCAST(0.0f);
        }
        transpose(square);
        UNROLL for (int lane = 0; lane < LANES; lane++) transposed[use][lane][half] = square[lane];
      }
    }
    for (int first_row = 0; first_row < rows; first_row += TILE_ROWS) {
      lanes left[TILE_ROWS];
      lanes right[TILE_ROWS];
      UNROLL for (int i = 0; i < TILE_ROWS; i++) left[i] = right[i] = BROADCAST(0.0f);
      for (int use = 0; use < uses; use++) {
        const float *inputs[TILE_ROWS];
        UNROLL for (int i = 0; i < TILE_ROWS; i++) {
          const int row = first_row + i < rows ? first_row + i : first_row;
          inputs[i] = (const float *)(values + slots[use * slots_per_use + row]);
        }
        for (ptrdiff_t lane = 0; lane < LANES; lane++) {
          const lanes left_cotangents = transposed[use][lane][0];
          const lanes right_cotangents = transposed[use][lane][1];
          UNROLL for (int i = 0; i < TILE_ROWS; i++) {
            left[i] += inputs[i][lane] * left_cotangents;
            right[i] += inputs[i][lane] * right_cotangents;
          }
        }
      }
      UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        if (first_row + i >= rows) continue;
        float *row = gradient + (first_row + i) * columns;
        unaligned_lanes *totals = (unaligned_lanes *)(row + first_column);
        totals[0] += left[i];
        totals[1] += right[i];
      }
    }
  }
}

/* Add the gradient of a dense layer's weights, summed over all its uses and all lanes. */
static void dense_gradient(const lanes *values, const lanes *cotangents, const int *slots, int uses,
                           int rows, int columns, float *gradient) {
  for (int first = 0; first < uses; first += MAX_USES) {
    const int count = uses - first < MAX_USES ? uses - first : MAX_USES;
    const int *first_slots = slots + (ptrdiff_t)first * (rows + columns);
    add_outer_products(values, cotangents, first_slots, count, rows, columns, gradient);
  }
}
