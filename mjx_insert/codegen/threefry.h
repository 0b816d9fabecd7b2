/* Threefry-2x32 with 20 rounds (Salmon et al., SC 2011), as an XLA FFI handler.
 *
 * For each key and first counter, it gives the first words of a run of counters, then the second. */
#include <string.h>

enum { WIDTH = 16 };
typedef uint32_t words __attribute__((vector_size(4 * WIDTH)));

XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (is_asked_for_version(frame)) return NULL;
  static const int ROTATIONS[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  const words ramp = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const uint32_t *key = data_of(frame->args.args[0]), *first = data_of(frame->args.args[1]);
  uint32_t *out = data_of(frame->rets.rets[0]);
  const int64_t keys = floats_in(frame->args.args[1]), count = floats_in(frame->rets.rets[0]) / (2 * keys);
  for (int64_t row = 0; row < keys; row++, key += 2, out += 2 * count) {
    const uint32_t schedule[3] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
    for (int64_t at = 0; at < count; at += WIDTH) {
      words x = 0 * ramp + key[0], y = ramp + (uint32_t)(first[row] + at + key[1]);
#pragma GCC unroll 20
      for (int round = 0; round < 20; round++) {
        const int turn = ROTATIONS[round % 8], step = round / 4 + 1;
        x += y;
        y = x ^ (y << turn | y >> (32 - turn));
        if (round % 4 == 3) x += schedule[step % 3], y += schedule[(step + 1) % 3] + step;
      }
      const words results[2] = {x, y};
      const size_t bytes = 4 * (count - at < WIDTH ? count - at : WIDTH);
      memcpy(out + at, results, bytes);
      memcpy(out + count + at, results + 1, bytes);
    }
  }
  return NULL;
}
