/* The virtual machine that runs an episode's bytecode, with one episode in each lane: forward, and
 * then backward. episode/bytecode.py describes the code, defines the opcodes and fills in the cases
 * of the scalar operations.
 *
 * Slot n has its value at AT(values, n), and its cotangent at AT(cotangents, n). */

/* The arguments and the results of an episode's FFI handler, on any device. */
enum { CODE, CONSTANTS, WEIGHTS, INPUT_ROWS, EPISODE_WEIGHTS };
enum { OUTPUT_SUMS, GRADIENT_SUMS, TAPES };

typedef struct {
  const int *code;
  const float *constants;
  const float *weights; /* The parameters that are being trained. */
  const float *inputs;  /* A row for each episode, starting at the first lane's. */
  int row_length;
  int episodes;    /* How many lanes have an episode. */
  float *outputs;  /* Weighted sums, to which each lane adds. */
  float *gradient; /* Weighted sums too. */
} Batch;

/* Return the whole batch of a call. Its caller chooses the lanes' episodes, and where sums go. */
static Batch batch_of_call(const XLA_FFI_CallFrame *frame) {
  const int64_t episodes = element_count(argument(frame, EPISODE_WEIGHTS));
  Batch batch;
  batch.code = (const int *)argument(frame, CODE)->data;
  batch.constants = (const float *)argument(frame, CONSTANTS)->data;
  batch.weights = (const float *)argument(frame, WEIGHTS)->data;
  batch.inputs = (const float *)argument(frame, INPUT_ROWS)->data;
  batch.row_length = element_count(argument(frame, INPUT_ROWS)) / episodes;
  batch.episodes = 0;
  batch.outputs = (float *)result(frame, OUTPUT_SUMS)->data;
  batch.gradient = (float *)result(frame, GRADIENT_SUMS)->data;
  return batch;
}

#define SLOT_COUNT(code) (code)[0]

/* Step through the instructions of one block, each of which has `width` words. */
#define FOR_EACH_INSTRUCTION(width) for (; count; count--, words += (width))

DEVICE void run_bytecode(const Batch *batch, lanes episode_weight, lanes *restrict values,
                         lanes *restrict cotangents) {
  const int *words = batch->code + 1;
  for (;;) {
    const int opcode = *words++;
    int count = *words++;
    switch (opcode) {
    case END:
      return;
    case LOAD_CONSTANT:
      FOR_EACH_INSTRUCTION(2) AT(values, words[0]) = BROADCAST(batch->constants[words[1]]);
      break;
    case LOAD_WEIGHT:
      FOR_EACH_INSTRUCTION(2) AT(values, words[0]) = BROADCAST(batch->weights[words[1]]);
      break;
    case LOAD_INPUT:
      FOR_EACH_INSTRUCTION(2) {
        const float *first = batch->inputs + words[1];
        AT(values, words[0]) = lanes_gather(first, batch->row_length, batch->episodes);
      }
      break;
    case STORE_OUTPUT:
      FOR_EACH_INSTRUCTION(2) {
        lanes_add_sum(batch->outputs + words[1], episode_weight * AT(values, words[0]));
      }
      break;
    case SEED:
      /* The cotangents are cleared only now, so that they are in the cache when they are needed. */
      for (int slot = 0, slots = SLOT_COUNT(batch->code); slot < slots; slot++) {
        AT(cotangents, slot) = BROADCAST(0.0f);
      }
      FOR_EACH_INSTRUCTION(2) AT(cotangents, words[0]) = episode_weight;
      break;
    case STORE_GRADIENT:
      FOR_EACH_INSTRUCTION(2) lanes_add_sum(batch->gradient + words[1], AT(cotangents, words[0]));
      break;
    case DENSE:
    case DENSE_ADJOINT:
    case DENSE_GRADIENT: {
      const int rows = *words++;
      const int columns = *words++;
      const int offset = *words++;
      if (opcode == DENSE_GRADIENT) {
        dense_gradient(values, cotangents, words, count, rows, columns, batch->gradient + offset);
      }
      const float *weights = batch->weights + offset;
      FOR_EACH_INSTRUCTION(rows + columns) {
        if (opcode == DENSE) dense(values, words, rows, columns, weights);
        if (opcode == DENSE_ADJOINT) dense_adjoint(cotangents, words, rows, columns, weights);
      }
      break;
    }
    case CALL:
    case CALL_ADJOINT: {
      const int inputs = *words++;
      const int outputs = *words++;
      const int routine = *words++;
      const float *constants = batch->constants + *words++;
      FOR_EACH_INSTRUCTION(inputs + outputs) {
        CALL_ROUTINE(routine, values, opcode == CALL ? NULL : cotangents, words, constants);
      }
      break;
    }
    /* SCALAR OPERATIONS */
    }
  }
}
