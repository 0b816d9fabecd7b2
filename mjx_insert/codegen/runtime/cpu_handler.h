/* The FFI handler that runs a batch of episodes on a CPU: LANES at a time, on all cores.
 *
 * vm.h lists its arguments. Its results are the outputs and the gradient, as weighted sums. */
#include <stdlib.h>
#include <string.h>

/* The batch is summed in at most this many parts, so rounding is the same on any core count. */
#define MAX_PARTS MAX_THREADS
/* The workers stay awake for the next update, which follows after only the optimiser's step. */
#define SPIN_MICROSECONDS 3000

typedef struct {
  void *data;
  size_t size;
} Buffer;

/* These are reused across calls: faulting in new pages would take longer than the episodes. */
static Buffer tapes[MAX_THREADS]; /* For each thread, the values and then the cotangents. */
static Buffer partial_sums;       /* For each part, the outputs and then the gradient. */
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct {
  Batch batch;
  const float *episode_weights;
  int64_t episodes;
  int64_t outputs;
  int64_t parts;
  int64_t floats_per_part;
} EpisodeCall;

/* Grow a buffer to at least this many bytes, and return whether that succeeded. */
static int reserve(Buffer *buffer, size_t size) {
  if (buffer->size >= size) return 1;
  size += sizeof(lanes) - size % sizeof(lanes);
  free(buffer->data);
  buffer->data = aligned_alloc(sizeof(lanes), size);
  buffer->size = buffer->data ? size : 0;
  return buffer->data != NULL;
}

static void run_episodes(void *context, int part, int thread) {
  const EpisodeCall *call = context;
  Batch batch = call->batch;
  batch.outputs = (float *)partial_sums.data + part * call->floats_per_part;
  batch.gradient = batch.outputs + call->outputs;
  memset(batch.outputs, 0, call->floats_per_part * sizeof(float));
  lanes *values = tapes[thread].data;
  for (int64_t first = part * LANES; first < call->episodes; first += call->parts * LANES) {
    batch.inputs = call->batch.inputs + first * batch.row_length;
    batch.episodes = call->episodes - first < LANES ? call->episodes - first : LANES;
    lanes weight = BROADCAST(0.0f);
    for (int lane = 0; lane < batch.episodes; lane++) {
      weight[lane] = call->episode_weights[first + lane];
    }
    run_bytecode(&batch, weight, values, values + SLOT_COUNT(batch.code));
  }
}

/* Add up the parts in a fixed order, and copy the totals to the call's results. */
static void store_totals(const EpisodeCall *call, int64_t weights) {
  lanes *totals = partial_sums.data;
  const int64_t vectors = call->floats_per_part / LANES;
  for (int64_t part = 1; part < call->parts; part++) {
    for (int64_t i = 0; i < vectors; i++) totals[i] += totals[part * vectors + i];
  }
  memcpy(call->batch.outputs, totals, call->outputs * sizeof(float));
  memcpy(call->batch.gradient, (float *)totals + call->outputs, weights * sizeof(float));
}

XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (answer_version_query(frame)) return NULL;
  const int64_t weights = element_count(result(frame, GRADIENT_SUMS));
  EpisodeCall call;
  call.batch = batch_of_call(frame);
  call.episode_weights = argument(frame, EPISODE_WEIGHTS)->data;
  call.episodes = element_count(argument(frame, EPISODE_WEIGHTS));
  /* The episodes at the end that have no weight are not run. */
  while (call.episodes > 1 && call.episode_weights[call.episodes - 1] == 0.0f) call.episodes--;
  call.outputs = element_count(result(frame, OUTPUT_SUMS));
  call.parts = call.episodes < MAX_PARTS * LANES ? (call.episodes + LANES - 1) / LANES : MAX_PARTS;
  /* These are whole vectors, with room for what `add_outer_products` adds past the end. */
  call.floats_per_part = (call.outputs + weights + TILE_COLUMNS + LANES) / LANES * LANES;
  const int threads = usable_threads(call.parts);

  pthread_mutex_lock(&buffers_lock);
  int reserved = reserve(&partial_sums, call.parts * call.floats_per_part * sizeof(float));
  for (int thread = 0; thread < threads; thread++) {
    reserved &= reserve(&tapes[thread], 2 * sizeof(lanes) * SLOT_COUNT(call.batch.code));
  }
  if (reserved) {
    run_job((Job){run_episodes, &call, call.parts, threads, SPIN_MICROSECONDS});
    store_totals(&call, weights);
  }
  pthread_mutex_unlock(&buffers_lock);
  if (reserved) return NULL;
  return make_error(frame, "There is not enough memory for the episodes' values.");
}
