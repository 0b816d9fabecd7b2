/* The XLA FFI handler that runs a program over a batch, LANES episodes at a time, on all cores.
 *
 * Its arguments are the code, the constants, the weights, a row of inputs for each episode, and
 * each episode's share. Its results are the outputs and the gradient, as sums. */
#include <stdlib.h>
#include <string.h>

/* The batch is summed in this many parts at most, so that the count of cores changes no rounding. */
#define PARTS MAX_THREADS

/* Kept from call to call: new pages would cost more than the episodes that fill them. */
typedef struct {
  void *memory;
  size_t size;
} Room;
static Room slots[MAX_THREADS], sums;
static pthread_mutex_t rooms = PTHREAD_MUTEX_INITIALIZER;
static const XLA_FFI_CallFrame *current;
static int64_t episodes, parts, floats_in_part;

static int make_room(Room *room, size_t size) {
  if (room->size >= size) return 1;
  free(room->memory);
  room->memory = aligned_alloc(sizeof(lanes), size += sizeof(lanes) - size % sizeof(lanes));
  room->size = room->memory ? size : 0;
  return room->memory != NULL;
}

static void run_part(int part, int thread) {
  void **arguments = current->args.args;
  const float *inputs = data_of(arguments[3]), *shares = data_of(arguments[4]);
  const int64_t row = floats_in(arguments[3]) / floats_in(arguments[4]);
  Batch batch = {data_of(arguments[0]), data_of(arguments[1]), data_of(arguments[2]), NULL, row};
  batch.outputs = memset((float *)sums.memory + part * floats_in_part, 0, floats_in_part * sizeof(float));
  batch.gradient = batch.outputs + floats_in(current->rets.rets[0]);
  for (int64_t first = part * LANES; first < episodes; first += parts * LANES) {
    lanes share = ALL(0.0f), *value = slots[thread].memory;
    batch.inputs = inputs + first * row;
    batch.episodes = episodes - first < LANES ? episodes - first : LANES;
    for (int lane = 0; lane < batch.episodes; lane++) share[lane] = shares[first + lane];
    run_program(&batch, share, value, value + batch.code[0]);
  }
}

XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (is_asked_for_version(frame)) return NULL;
  const float *shares = data_of(frame->args.args[4]);
  const int64_t outputs = floats_in(frame->rets.rets[0]), weights = floats_in(frame->rets.rets[1]);
  pthread_mutex_lock(&rooms);
  current = frame;
  episodes = floats_in(frame->args.args[4]);
  while (episodes > 1 && shares[episodes - 1] == 0.0f) episodes--; /* these are not run */
  parts = episodes < PARTS * LANES ? (episodes + LANES - 1) / LANES : PARTS;
  floats_in_part = (outputs + weights + 3 * LANES) / LANES * LANES;
  int threads = threads_for(parts), fits = make_room(&sums, parts * floats_in_part * sizeof(float));
  for (int thread = 0; thread < threads || thread <= crew.helpers; thread++)
    fits &= make_room(slots + thread, 2 * sizeof(lanes) * *(int *)data_of(frame->args.args[0]));
  if (fits) {
    run_parts(parts, threads);
    lanes *total = sums.memory;
    for (int64_t part = 1, count = floats_in_part / LANES; part < parts; part++)
      for (int64_t i = 0; i < count; i++) total[i] += total[part * count + i];
    memcpy(data_of(frame->rets.rets[0]), total, outputs * sizeof(float));
    memcpy(data_of(frame->rets.rets[1]), (float *)total + outputs, weights * sizeof(float));
  }
  pthread_mutex_unlock(&rooms);
  return fits ? NULL : failure(frame, "There is not enough memory for the episodes' values.");
}
