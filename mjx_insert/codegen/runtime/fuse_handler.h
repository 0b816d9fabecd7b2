/* The FFI handler of a fused function. It runs `kernel` over a batch, LANES rows at a time.
 *
 * The generated source defines `kernel` and its count of OPERATIONS. It also defines the floats in
 * a row of each argument and result (ARGUMENT_SIZES, RESULT_SIZES), and their sums (INPUTS,
 * OUTPUTS). */

/* Waking a thread costs up to a fifth as much as this many vector operations. */
#define OPERATIONS_PER_THREAD 150000
/* With several parts for each thread, the others make up for one that wakes late. */
#define PARTS_PER_THREAD 8

typedef struct {
  const XLA_FFI_CallFrame *frame;
  int64_t rows;
  int64_t blocks; /* A block is LANES rows, or fewer at the end. */
  int parts;
} FusedCall;

/* Transpose `count` rows of every argument into vectors. */
static void load_block(const XLA_FFI_CallFrame *frame, int64_t first_row, int count, lanes *in) {
  /* Spare lanes repeat the last row, so that their loops end when its loops do. */
  int row_of_lane[LANES];
  for (int lane = 0; lane < LANES; lane++) row_of_lane[lane] = lane < count ? lane : count - 1;
  float *vector = (float *)in;
  for (int index = 0; index < frame->args.size; index++) {
    const int size = ARGUMENT_SIZES[index];
    const float *rows = (const float *)argument(frame, index)->data + first_row * size;
    for (int i = 0; i < size; i++, vector += LANES) {
      UNROLL for (int lane = 0; lane < LANES; lane++) {
        vector[lane] = rows[row_of_lane[lane] * size + i];
      }
    }
  }
}

/* Transpose vectors into `count` rows of every result. */
static void store_block(const XLA_FFI_CallFrame *frame, int64_t first_row, int count,
                        const lanes *out) {
  const float *vector = (const float *)out;
  for (int index = 0; index < frame->rets.size; index++) {
    const int size = RESULT_SIZES[index];
    float *rows = (float *)result(frame, index)->data + first_row * size;
    for (int i = 0; i < size; i++, vector += LANES) {
      UNROLL for (int lane = 0; lane < count; lane++) rows[lane * size + i] = vector[lane];
    }
  }
}

static void run_blocks(void *context, int part, int thread) {
  const FusedCall *call = context;
  const int64_t end = call->blocks * (part + 1) / call->parts;
  lanes in[INPUTS];
  lanes out[OUTPUTS];
  for (int64_t block = call->blocks * part / call->parts; block < end; block++) {
    const int64_t first_row = block * LANES;
    const int count = call->rows - first_row < LANES ? call->rows - first_row : LANES;
    load_block(call->frame, first_row, count, in);
    kernel(in, out);
    store_block(call->frame, first_row, count, out);
  }
}

XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (answer_version_query(frame)) return NULL;
  const int64_t rows = element_count(result(frame, 0)) / RESULT_SIZES[0];
  const int64_t blocks = (rows + LANES - 1) / LANES;
  const int threads = usable_threads(blocks * OPERATIONS / OPERATIONS_PER_THREAD);
  FusedCall call = {frame, rows, blocks, threads == 1 ? 1 : threads * PARTS_PER_THREAD};
  /* The workers do not spin afterwards, since XLA's own threads have work between two kernels. */
  run_job((Job){run_blocks, &call, call.parts, threads, .spin_microseconds = 0});
  return NULL;
}
