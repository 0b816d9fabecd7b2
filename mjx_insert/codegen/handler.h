/* The XLA FFI handler that runs `kernel` over a batch, LANES episodes at a time.
 *
 * The generated source defines `kernel`, and the floats for each episode in each argument and result
 * (ARGUMENT_SIZES, RESULT_SIZES) with their sums (INPUTS, OUTPUTS), and OPERATIONS.
 */

/* Starting a thread costs about as much as a fifth of this many vector operations. */
#define OPERATIONS_PER_THREAD 150000

typedef struct {
  const XLA_FFI_CallFrame *frame;
  int index, count;
} Share;

static void *run_share(void *pointer) {
  const XLA_FFI_CallFrame *frame = ((Share *)pointer)->frame;
  const int share = ((Share *)pointer)->index, shares = ((Share *)pointer)->count;
  const int64_t batch = floats_in(frame->rets.rets[0]) / RESULT_SIZES[0];
  const int64_t blocks = (batch + LANES - 1) / LANES;
  lanes in[INPUTS], out[OUTPUTS];
  for (int64_t block = blocks * share / shares; block < blocks * (share + 1) / shares; block++) {
    int64_t first = block * LANES;
    int count = batch - first < LANES ? batch - first : LANES;
    int row_of[LANES]; /* spare lanes repeat the last episode, so that their loops end with its */
    for (int lane = 0; lane < LANES; lane++) row_of[lane] = lane < count ? lane : count - 1;
    float *column = (float *)in;
    for (int index = 0; index < frame->args.size; index++) {
      int size = ARGUMENT_SIZES[index];
      const float *rows = (float *)((XLA_FFI_Buffer *)frame->args.args[index])->data + first * size;
      for (int i = 0; i < size; i++, column += LANES)
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) column[lane] = rows[row_of[lane] * size + i];
    }
    kernel(in, out);
    column = (float *)out;
    for (int index = 0; index < frame->rets.size; index++) {
      int size = RESULT_SIZES[index];
      float *rows = (float *)((XLA_FFI_Buffer *)frame->rets.rets[index])->data + first * size;
      for (int i = 0; i < size; i++, column += LANES)
#pragma GCC unroll 16
        for (int lane = 0; lane < count; lane++) rows[lane * size + i] = column[lane];
    }
  }
  return NULL;
}

XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (is_asked_for_version(frame)) return NULL;
  int64_t blocks = (floats_in(frame->rets.rets[0]) / RESULT_SIZES[0] + LANES - 1) / LANES;
  const int count = threads_for(blocks * OPERATIONS / OPERATIONS_PER_THREAD);
  Share shares[MAX_THREADS];
  pthread_t threads[MAX_THREADS];
  int started[MAX_THREADS];
  for (int i = 0; i < count; i++) {
    shares[i] = (Share){frame, i, count};
    started[i] = i < count - 1 && pthread_create(&threads[i], NULL, run_share, &shares[i]) == 0;
    if (!started[i]) run_share(&shares[i]);
  }
  for (int i = 0; i < count; i++)
    if (started[i]) pthread_join(threads[i], NULL);
  return NULL;
}
