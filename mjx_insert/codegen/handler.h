/* The XLA FFI handler that runs `kernel` over a batch, LANES episodes at a time.
 *
 * The generated source defines `kernel`, and the floats for each episode in each argument and result
 * (ARGUMENT_SIZES, RESULT_SIZES) with their sums (INPUTS, OUTPUTS), and OPERATIONS.
 */
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "xla/ffi/api/c_api.h"

#define MAX_THREADS 16
/* Starting a thread costs about as much as a fifth of this many vector operations. */
#define OPERATIONS_PER_THREAD 150000

typedef struct {
  const XLA_FFI_CallFrame *frame;
  int64_t begin, end;
} Share;

static void *run_share(void *pointer) {
  const Share *share = pointer;
  const XLA_FFI_CallFrame *frame = share->frame;
  lanes in[INPUTS], out[OUTPUTS];
  memset(in, 0, sizeof in); /* spare lanes compute on old values, and their results are dropped */
  for (int64_t first = share->begin; first < share->end; first += LANES) {
    int count = share->end - first < LANES ? share->end - first : LANES;
    float *column = (float *)in;
    for (int index = 0; index < frame->args.size; index++) {
      int size = ARGUMENT_SIZES[index];
      const float *rows = (float *)((XLA_FFI_Buffer *)frame->args.args[index])->data + first * size;
      for (int i = 0; i < size; i++, column += LANES)
#pragma GCC unroll 16
        for (int lane = 0; lane < count; lane++) column[lane] = rows[lane * size + i];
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

static int64_t usable_cores(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

static void run_batch(const XLA_FFI_CallFrame *frame, int64_t batch) {
  int64_t blocks = (batch + LANES - 1) / LANES;
  int64_t count = blocks * OPERATIONS / OPERATIONS_PER_THREAD;
  if (count > MAX_THREADS) count = MAX_THREADS;
  if (count > 1 && count > usable_cores()) count = usable_cores();
  if (count < 1) count = 1;

  Share shares[MAX_THREADS];
  pthread_t threads[MAX_THREADS];
  int started[MAX_THREADS];
  for (int i = 0; i < count; i++) {
    int last = i == count - 1;
    shares[i] = (Share){frame, blocks * i / count * LANES, last ? batch : blocks * (i + 1) / count * LANES};
    started[i] = !last && pthread_create(&threads[i], NULL, run_share, &shares[i]) == 0;
    if (!started[i]) run_share(&shares[i]);
  }
  for (int i = 0; i < count; i++)
    if (started[i]) pthread_join(threads[i], NULL);
}

XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return NULL;
  }
  const XLA_FFI_Buffer *result = frame->rets.rets[0];
  int64_t floats = 1;
  for (int axis = 0; axis < result->rank; axis++) floats *= result->dims[axis];
  run_batch(frame, floats / RESULT_SIZES[0]);
  return NULL;
}
