/* The dense layer of an episode and its adjoint, on a CPU and on a GPU alike.
 *
 * Each lane has its own inputs, and all lanes share the weights: a row-major matrix with a row for
 * each input. `slots` names the slots of the inputs, and then those of the outputs. */

/* This many sums are accumulated at once, which hides the latency of a multiply-add. */
enum { STRIP = 8 };

/* Set sums[j] to the sum over i of tape[slots[i]] * weights[i * i_stride + j * j_stride], for each
 * j below both STRIP and `width`. */
INLINE void multiply_strip(lanes *sums, const lanes *tape, const int *slots, int terms,
                           const float *weights, int i_stride, int j_stride, int width) {
  lanes partial[STRIP];
  const float *columns[STRIP];
  UNROLL for (int j = 0; j < STRIP; j++) {
    partial[j] = BROADCAST(0.0f);
    columns[j] = weights + (j < width ? j : 0) * j_stride; /* Spare sums repeat the first. */
  }
  ptrdiff_t offset = 0;
  for (const int *slot = slots; slot < slots + terms; slot++, offset += i_stride) {
    const lanes factor = AT(tape, *slot);
    UNROLL for (int j = 0; j < STRIP; j++) partial[j] += factor * columns[j][offset];
  }
  UNROLL for (int j = 0; j < STRIP; j++) sums[j] = partial[j];
}

/* These are not inlined, since their pointers would be spilled inside the virtual machine. */
NOINLINE void dense(lanes *values, const int *slots, int rows, int columns, const float *weights) {
  lanes sums[STRIP];
  for (int first = 0; first < columns; first += STRIP) {
    const int width = columns - first;
    if (width >= STRIP) { /* With a constant width, all columns are read from one pointer. */
      multiply_strip(sums, values, slots, rows, weights + first, columns, 1, STRIP);
    } else {
      multiply_strip(sums, values, slots, rows, weights + first, columns, 1, width);
    }
    UNROLL for (int j = 0; j < STRIP; j++) {
      if (j < width) AT(values, slots[rows + first + j]) = sums[j];
    }
  }
}

/* Backpropagate: add the weights times the outputs' cotangents to the inputs' cotangents. */
NOINLINE void dense_adjoint(lanes *cotangents, const int *slots, int rows, int columns,
                            const float *weights) {
  lanes sums[STRIP];
  for (int first = 0; first < rows; first += STRIP) {
    const int width = rows - first;
    const float *strip = weights + first * columns;
    multiply_strip(sums, cotangents, slots + rows, columns, strip, 1, columns, width);
    UNROLL for (int i = 0; i < STRIP; i++) {
      if (i < width) AT(cotangents, slots[first + i]) += sums[i];
    }
  }
}
