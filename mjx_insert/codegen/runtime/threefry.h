/* Threefry-2x32 with 20 rounds (Salmon et al., SC 2011), as a handler of XLA's FFI.
 *
 * Its arguments are keys, and a first counter for each. For each key, it hashes a run of counters,
 * and returns the first words of those hashes, and then the second words. */
#include <string.h>

enum { WIDTH = 16, ROUNDS = 20 };
typedef uint32_t words __attribute__((vector_size(4 * WIDTH)));

/* Hash the WIDTH counters that begin at `counter`. */
static inline void threefry(const uint32_t key[2], uint32_t counter, words hashes[2]) {
  static const int ROTATIONS[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  const words ramp = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const uint32_t schedule[3] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  words x = 0 * ramp + key[0];
  words y = ramp + (counter + key[1]);
#pragma GCC unroll 20
  for (int round = 0; round < ROUNDS; round++) {
    const int rotation = ROTATIONS[round % 8];
    x += y;
    y = x ^ (y << rotation | y >> (32 - rotation));
    if (round % 4 == 3) {
      const int injection = round / 4 + 1;
      x += schedule[injection % 3];
      y += schedule[(injection + 1) % 3] + injection;
    }
  }
  hashes[0] = x;
  hashes[1] = y;
}

XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (answer_version_query(frame)) return NULL;
  const uint32_t *keys = argument(frame, 0)->data;
  const uint32_t *first_counters = argument(frame, 1)->data;
  const int64_t key_count = element_count(argument(frame, 1));
  const int64_t count = element_count(result(frame, 0)) / (2 * key_count);
  for (int64_t row = 0; row < key_count; row++) {
    uint32_t *out = (uint32_t *)result(frame, 0)->data + 2 * count * row;
    for (int64_t done = 0; done < count; done += WIDTH) {
      words hashes[2];
      threefry(keys + 2 * row, first_counters[row] + done, hashes);
      const size_t bytes = sizeof(uint32_t) * (count - done < WIDTH ? count - done : WIDTH);
      memcpy(out + done, &hashes[0], bytes);
      memcpy(out + count + done, &hashes[1], bytes);
    }
  }
  return NULL;
}
