/* One call of a controller, in float64. compiled.py fills in the traced parts. */
#include <math.h>
#include <stdint.h>

enum { JOINTS = $joints, OBSERVATION = $observation, MEMORY = $memory, INPUTS = $inputs };

typedef struct {
  int64_t rows, columns;
  const double *kernel, *bias;
} Layer;

typedef struct {
  double *io; /* the observation, the memory, and then the command */
  const double *constants;
  const Layer *layers[2]; /* each network's end in one of no rows */
} Call;

typedef double pack __attribute__((vector_size(32), aligned(8), may_alias));

static void before(const double *restrict k, const double *restrict io, double *restrict inputs,
                   double *restrict holding, double *restrict code, double *restrict sensed,
                   double *restrict returning) {
$before
}

static void after(const double *restrict k, const double *restrict sensed,
                  const double *restrict holding, const double *restrict outputs,
                  double *restrict command, double *restrict memory) {
$after
}

static double activation(const double *k, double value) {
  double result[1];
$activation
  return result[0];
}

static void dense(const Layer *layer, const double *restrict in, double *restrict out) {
  const int64_t rows = layer->rows, columns = layer->columns;
  int64_t first = 0;
  for (; first + 16 <= columns; first += 16) {
    const pack *bias = (const pack *)(layer->bias + first);
    pack a = bias[0], b = bias[1], c = bias[2], d = bias[3], *sums = (pack *)(out + first);
    for (int64_t i = 0; i < rows; i++) {
      const pack *row = (const pack *)(layer->kernel + i * columns + first);
      a += in[i] * row[0], b += in[i] * row[1], c += in[i] * row[2], d += in[i] * row[3];
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
  }
  for (; first < columns; first++) {
    double sum = layer->bias[first];
    for (int64_t i = 0; i < rows; i++) sum += in[i] * layer->kernel[i * columns + first];
    out[first] = sum;
  }
}

static void forward(const double *k, const Layer *layer, const double *in, double *outputs) {
  if (!layer[1].rows) return dense(layer, in, outputs);
  double hidden[layer->columns];
  dense(layer, in, hidden);
  for (int64_t j = 0; j < layer->columns; j++) hidden[j] = activation(k, hidden[j]);
  forward(k, layer + 1, hidden, outputs);
}

/* Returns the guard's code. */
int control(const Call *call) {
  double inputs[INPUTS], holding[JOINTS], outputs[JOINTS], sensed[MEMORY], code, returning;
  double *memory = call->io + OBSERVATION;
  before(call->constants, call->io, inputs, holding, &code, sensed, &returning);
  forward(call->constants, call->layers[returning != 0], inputs, outputs);
  after(call->constants, sensed, holding, outputs, memory + MEMORY, memory);
  return (int)code;
}
