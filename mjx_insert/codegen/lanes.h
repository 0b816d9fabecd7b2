/* Arithmetic on one float from each of LANES episodes, in GCC's and Clang's vector extensions. */
#include <math.h>
#include <stdint.h>

#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif

typedef float lanes __attribute__((vector_size(4 * LANES)));
typedef int32_t bits __attribute__((vector_size(4 * LANES)));

#define INLINE static inline __attribute__((always_inline))
#define ALL(value) ((value) - (lanes){0})
#define BLEND(mask, if_false, if_true) ((lanes)(((bits)(if_true) & (mask)) | ((bits)(if_false) & ~(mask))))
#define TRUTH(mask) ((lanes)((bits)ALL(1.0f) & (mask)))
#define AT(slots, index) slots[index]
#define SIGN_BIT INT32_MIN
/* Adding this rounds a float to a whole number, and leaves that number in the low bits. */
#define ROUNDER 12582912.0f

INLINE lanes lanes_lt(lanes a, lanes b) { return TRUTH(a < b); }
INLINE lanes lanes_le(lanes a, lanes b) { return TRUTH(a <= b); }
INLINE lanes lanes_eq(lanes a, lanes b) { return TRUTH(a == b); }
INLINE lanes lanes_wins(lanes a, lanes b) { return BLEND(a == b, TRUTH(a > b), ALL(0.5f)); }
INLINE lanes lanes_select(lanes test, lanes a, lanes b) { return BLEND(test != 0.0f, a, b); }
INLINE lanes lanes_abs(lanes a) { return (lanes)((bits)a & ~SIGN_BIT); }
/* As in XLA, a NaN on either side comes through. */
INLINE lanes lanes_max(lanes a, lanes b) { return BLEND((a > b) | (a != a), b, a); }
INLINE lanes lanes_min(lanes a, lanes b) { return BLEND((a < b) | (a != a), b, a); }

INLINE lanes lanes_sqrt(lanes a) {
#if defined(__AVX512F__) && !defined(__clang__)
  return __builtin_ia32_sqrtps512_mask(a, a, -1, 4);
#elif defined(__AVX__) && !defined(__clang__)
  return __builtin_ia32_sqrtps256(a);
#else
  for (int lane = 0; lane < LANES; lane++) a[lane] = sqrtf(a[lane]);
  return a;
#endif
}

/* sin(angle + quarters * pi / 2), to float32 rounding for angles of up to some thousands. */
static lanes shifted_sine(lanes angle, float quarters) {
  lanes rounded = angle * (float)M_1_PI + 0.5f * quarters + ROUNDER;
  lanes turns = rounded - ROUNDER - 0.5f * quarters;
  /* Pi in three parts, so that the first two products are exact. */
  lanes x = angle - turns * 3.140625f - turns * 9.67502593994140625e-4f - turns * 1.5099580253e-7f;
  lanes square = x * x, series = ALL(1.0f);
#pragma GCC unroll 6
  for (int n = 12; n > 0; n -= 2) series = 1.0f - series * (square * (1.0f / (n * (n + 1))));
  return (lanes)((bits)(x * series) ^ ((((bits)rounded & 1) != 0) & SIGN_BIT));
}
INLINE lanes lanes_sin(lanes a) { return shifted_sine(a, 0); }
INLINE lanes lanes_cos(lanes a) { return shifted_sine(a, 1); }

/* Through exp(2 |a|) - 1, which keeps its digits near zero. */
static inline lanes lanes_tanh(lanes a) {
  lanes twice = 2.0f * lanes_min(lanes_abs(a), ALL(10.0f));
  lanes rounded = twice * (float)M_LOG2E + ROUNDER;
  lanes x = twice - (rounded - ROUNDER) * (float)M_LN2, series = ALL(1.0f);
#pragma GCC unroll 6
  for (int n = 7; n > 1; n--) series = 1.0f + series * (x * (1.0f / n));
  lanes power = (lanes)((((bits)rounded & 63) + 127) << 23);
  lanes grown = power * (x * series) + (power - 1.0f);
  return (lanes)((bits)(grown / (grown + 2.0f)) | ((bits)a & SIGN_BIT));
}
