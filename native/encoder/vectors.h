// Arithmetic on as many floats at a time as the processor takes.
#pragma once

#ifdef __AVX512F__
#include "avx512.h"
#else
#include "avx2.h"
#endif

namespace seqassets::encoder {

constexpr std::size_t kLineWords = 16;

// Into the second-level cache.
inline void prefetch(const float* line) {
#ifdef __clang__
  __builtin_prefetch(line, 0, 2);
#else
  // GCC would drop a function that holds only its own intrinsic for this.
  asm volatile("prefetcht1 %a0" : : "p"(line));
#endif
}

// Call `work<precision>()`. Where the processor has no bfloat16, that is never compiled.
inline void in_precision(Precision precision, const auto& work) {
  if constexpr (kHasBfloat16) {
    if (precision == Precision::kBfloat16) return work.template operator()<Precision::kBfloat16>();
  }
  work.template operator()<Precision::kFloat32>();
}

// Written as assembly, which keeps GCC from reordering the innermost loop for the worse.
template <Precision precision>
inline Vector multiply_add(Vector sum, Vector left, Vector right) {
  if constexpr (precision == Precision::kFloat32) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
  } else {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
  }
  return sum;
}

// Rows become columns. A few perfect shuffles do it, as each rotates the bits of an item's place.
inline void transpose(Vector (&square)[kLanes]) {
#pragma GCC unroll 4
  for (std::size_t bit = 1; bit < kLanes; bit *= 2) {
    Vector mixed[kLanes];
#pragma GCC unroll 8
    for (std::size_t n = 0; n < kLanes / 2; ++n) {
      interleave(square[n], square[n + kLanes / 2], mixed[2 * n], mixed[2 * n + 1]);
    }
#pragma GCC unroll 16
    for (std::size_t n = 0; n < kLanes; ++n) square[n] = mixed[n];
  }
}

// Horner's rule, from the highest power down.
template <typename... Floats>
inline Vector polynomial(Vector x, float highest, Floats... others) {
  Vector sum = all(highest);
  ((sum = times_plus(sum, x, all(others))), ...);
  return sum;
}

// 2 to the power x, for x <= 0: the Taylor series of the fraction, scaled by the whole part.
inline Vector power_of_two(Vector x) {
  // The floor keeps results out of the subnormal range, where arithmetic is slow. NaN passes.
  x = larger(all(-100), x);
  const Vector whole = rounded(x);
  const Vector series = polynomial(x - whole, 1.5403530e-4f, 1.3333558e-3f, 9.6181291e-3f,
                                   5.5504109e-2f, 0.24022651f, 0.69314718f, 1.0f);
  return times_power_of_two(series, whole);
}

constexpr float kLog2E = 1.44269504f;

// x times the normal distribution function, whose tail is formula 26.2.17 of Abramowitz and Stegun.
inline Vector gelu(Vector x) {
  const Vector size = magnitude(x);
  const Vector divisor = times_plus(size, all(0.2316419f), all(1));
  Vector t = rough_reciprocal(divisor);
  t = t * minus_times(all(2), divisor, t);
  constexpr float kPeak = 0.39894228f;
  const Vector series =
      polynomial(t, 1.330274429f * kPeak, -1.821255978f * kPeak, 1.781477937f * kPeak,
                 -0.356563782f * kPeak, 0.319381530f * kPeak);
  const Vector tail = series * t * power_of_two(x * x * all(-kLog2E / 2));
  return minus_times(larger(x, all(0)), size, tail);
}

}  // namespace seqassets::encoder
