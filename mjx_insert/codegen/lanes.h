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
#define TRUTH(mask) ((lanes)((bits)ALL(1.0f) & (mask)))
#define AT(slots, index) slots[index]
#define SIGN_BIT INT32_MIN
/* Adding this rounds a float to a whole number, and leaves that number in the low bits. */
#define ROUNDER 12582912.0f

/* GCC does not find these instructions by itself. HIGHER and LOWER give b if either is a NaN. */
#if defined(__AVX512F__) && !defined(__clang__)
#define HIGHER(a, b) __builtin_ia32_maxps512_mask(a, b, a, -1, 4)
#define LOWER(a, b) __builtin_ia32_minps512_mask(a, b, a, -1, 4)
#define ROOT(a) a = __builtin_ia32_sqrtps512_mask(a, a, -1, 4)
#elif defined(__AVX__) && !defined(__clang__)
#define HIGHER __builtin_ia32_maxps256
#define LOWER __builtin_ia32_minps256
#define ROOT(a) a = __builtin_ia32_sqrtps256(a)
#define BLEND(mask, if_false, if_true) __builtin_ia32_blendvps256(if_false, if_true, (lanes)(mask))
#else
#define HIGHER(a, b) BLEND((a) > (b), b, a)
#define LOWER(a, b) BLEND((a) < (b), b, a)
#define ROOT(a) for (int lane = 0; lane < LANES; lane++) a[lane] = sqrtf(a[lane])
#endif
#ifndef BLEND
#define BLEND(mask, if_false, if_true) ((lanes)(((bits)(if_true) & (mask)) | ((bits)(if_false) & ~(mask))))
#endif

INLINE lanes lanes_lt(lanes a, lanes b) { return TRUTH(a < b); }
INLINE lanes lanes_le(lanes a, lanes b) { return TRUTH(a <= b); }
INLINE lanes lanes_eq(lanes a, lanes b) { return TRUTH(a == b); }
INLINE lanes lanes_wins(lanes a, lanes b) { return BLEND(a == b, TRUTH(a > b), ALL(0.5f)); }
INLINE lanes lanes_select(lanes test, lanes a, lanes b) { return BLEND(test != 0.0f, a, b); }
INLINE lanes lanes_abs(lanes a) { return (lanes)((bits)a & ~SIGN_BIT); }
/* As in XLA, a NaN on either side comes through. A true mask is itself a NaN. */
INLINE lanes lanes_max(lanes a, lanes b) { return (lanes)((bits)HIGHER(a, b) | (a != a)); }
INLINE lanes lanes_min(lanes a, lanes b) { return (lanes)((bits)LOWER(a, b) | (a != a)); }
INLINE lanes lanes_sqrt(lanes a) { ROOT(a); return a; }

INLINE lanes clipped(lanes a, float limit) {
  a = HIGHER(ALL(-limit), a);
  return LOWER(ALL(limit), a);
}

static inline int lanes_any(lanes a) {
  int found = 0;
  for (int lane = 0; lane < LANES; lane++) found |= a[lane] != 0.0f;
  return found;
}

static inline lanes LIBM_1(float (*function)(float), lanes a) {
  for (int lane = 0; lane < LANES; lane++) a[lane] = function(a[lane]);
  return a;
}

static inline lanes LIBM_2(float (*function)(float, float), lanes a, lanes b) {
  for (int lane = 0; lane < LANES; lane++) a[lane] = function(a[lane], b[lane]);
  return a;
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

/* Our own minimax fit, within 3 units in the last place. It passes 1 just before the clip. */
INLINE lanes lanes_tanh(lanes a) {
  lanes x = clipped(a, 9.5f), s = x * x;
  lanes above = 1.0f + s * (0.1338398f + s * (3.4989961e-3f + s * (2.0661264e-5f + s * 1.3419823e-8f)));
  lanes below = 1.0f + s * (0.467173f + s * (2.5890207e-2f + s * (3.2910384e-4f + s * 7.80473e-7f)));
  return clipped(x * above / below, 1.0f);
}
