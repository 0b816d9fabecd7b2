/* Arithmetic on one float from each of LANES episodes, in GCC's and Clang's vector extensions. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif

typedef float lanes __attribute__((vector_size(4 * LANES)));
typedef int32_t int_lanes __attribute__((vector_size(4 * LANES)));

#define DEVICE static
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")
#define BROADCAST(value) ((value) - (lanes){0})
#define AT(slots, index) slots[index]

/* A comparison gives a mask of all ones or all zeros. This turns it into 1.0 or 0.0. */
#define MASK_TO_FLOAT(mask) ((lanes)((int_lanes)BROADCAST(1.0f) & (mask)))
#define SIGN_BIT INT32_MIN
/* Adding this rounds a float to a whole number, and leaves that number in the low bits. */
#define ROUNDING_BIAS 12582912.0f

/* GCC does not find these instructions by itself. RAW_MAX and RAW_MIN give b if either is a NaN. */
#if defined(__AVX512F__) && !defined(__clang__)
#define RAW_MAX(a, b) __builtin_ia32_maxps512_mask(a, b, a, -1, 4)
#define RAW_MIN(a, b) __builtin_ia32_minps512_mask(a, b, a, -1, 4)
#define RAW_SQRT(a) __builtin_ia32_sqrtps512_mask(a, a, -1, 4)
#elif defined(__AVX__) && !defined(__clang__)
#define RAW_MAX __builtin_ia32_maxps256
#define RAW_MIN __builtin_ia32_minps256
#define RAW_SQRT __builtin_ia32_sqrtps256
#define BLEND(mask, if_false, if_true) __builtin_ia32_blendvps256(if_false, if_true, (lanes)(mask))
#else
#define RAW_MAX(a, b) BLEND((a) > (b), b, a)
#define RAW_MIN(a, b) BLEND((a) < (b), b, a)
#endif
#ifndef BLEND
#define BLEND(mask, if_false, if_true) \
  ((lanes)(((int_lanes)(if_true) & (mask)) | ((int_lanes)(if_false) & ~(mask))))
#endif

INLINE lanes lanes_lt(lanes a, lanes b) { return MASK_TO_FLOAT(a < b); }
INLINE lanes lanes_le(lanes a, lanes b) { return MASK_TO_FLOAT(a <= b); }
INLINE lanes lanes_eq(lanes a, lanes b) { return MASK_TO_FLOAT(a == b); }
INLINE lanes lanes_select(lanes test, lanes a, lanes b) { return BLEND(test != 0.0f, a, b); }
INLINE lanes lanes_abs(lanes a) { return (lanes)((int_lanes)a & ~SIGN_BIT); }

INLINE lanes lanes_heaviside(lanes a, lanes b) {
  return BLEND(a == b, MASK_TO_FLOAT(a > b), BROADCAST(0.5f));
}

/* As in XLA, a NaN on either side comes through. A mask of all ones is itself a NaN. */
INLINE lanes lanes_max(lanes a, lanes b) { return (lanes)((int_lanes)RAW_MAX(a, b) | (a != a)); }
INLINE lanes lanes_min(lanes a, lanes b) { return (lanes)((int_lanes)RAW_MIN(a, b) | (a != a)); }

INLINE lanes lanes_sqrt(lanes a) {
#ifdef RAW_SQRT
  return RAW_SQRT(a);
#else
  for (int lane = 0; lane < LANES; lane++) a[lane] = sqrtf(a[lane]);
  return a;
#endif
}

/* Return whether any lane is not zero. */
static inline int lanes_any(lanes a) {
  int found = 0;
  for (int lane = 0; lane < LANES; lane++) found |= a[lane] != 0.0f;
  return found;
}

/* Call a function of the C library on each lane: LIBM_1 with one argument, and LIBM_2 with two. */
static inline lanes LIBM_1(float (*function)(float), lanes a) {
  for (int lane = 0; lane < LANES; lane++) a[lane] = function(a[lane]);
  return a;
}

static inline lanes LIBM_2(float (*function)(float, float), lanes a, lanes b) {
  for (int lane = 0; lane < LANES; lane++) a[lane] = function(a[lane], b[lane]);
  return a;
}

/* Return sin(angle + quarter_turns * pi / 2), to float32 rounding for angles of up to some
 * thousands of radians. */
static lanes shifted_sine(lanes angle, float quarter_turns) {
  const lanes rounded = angle * (float)M_1_PI + 0.5f * quarter_turns + ROUNDING_BIAS;
  const lanes half_turns = rounded - ROUNDING_BIAS - 0.5f * quarter_turns;
  /* Pi is split into three parts, so that the first two products are exact. */
  const lanes x = angle - half_turns * 3.140625f - half_turns * 9.67502593994140625e-4f -
                  half_turns * 1.5099580253e-7f;
  const lanes square = x * x;
  lanes series = BROADCAST(1.0f);
#pragma GCC unroll 6
  for (int n = 12; n > 0; n -= 2) series = 1.0f - series * (square * (1.0f / (n * (n + 1))));
  const int_lanes is_odd = ((int_lanes)rounded & 1) != 0;
  return (lanes)((int_lanes)(x * series) ^ (is_odd & SIGN_BIT));
}

INLINE lanes lanes_sin(lanes a) { return shifted_sine(a, 0); }
INLINE lanes lanes_cos(lanes a) { return shifted_sine(a, 1); }

INLINE lanes clip_symmetric(lanes a, float limit) {
  a = RAW_MAX(BROADCAST(-limit), a);
  return RAW_MIN(BROADCAST(limit), a);
}

/* A rational minimax fit of our own, within 3 units in the last place. It passes 1 just before the
 * argument is clipped, so the result is clipped too. */
INLINE lanes lanes_tanh(lanes a) {
  const lanes x = clip_symmetric(a, 9.5f);
  const lanes s = x * x;
  const lanes numerator =
      1.0f + s * (0.1338398f + s * (3.4989961e-3f + s * (2.0661264e-5f + s * 1.3419823e-8f)));
  const lanes denominator =
      1.0f + s * (0.467173f + s * (2.5890207e-2f + s * (3.2910384e-4f + s * 7.80473e-7f)));
  return clip_symmetric(x * numerator / denominator, 1.0f);
}
