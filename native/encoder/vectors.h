// Arithmetic on sixteen floats at a time.
#pragma once

// GCC 12 takes the deliberately undefined lanes in its own intrinsics for a mistake.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstddef>
#include <cstdint>

#include "buffer.h"

namespace seqassets::encoder {

using Vector = __m512;
constexpr std::size_t kLanes = 16;

inline Vector all(float value) { return _mm512_set1_ps(value); }
inline Vector load(const float* from) { return _mm512_loadu_ps(from); }
inline void store(float* to, Vector values) { _mm512_storeu_ps(to, values); }

// Into the second-level cache. GCC would drop a function that holds only its own intrinsic for
// this.
inline void prefetch(const float* line) { asm volatile("prefetcht1 %a0" : : "p"(line)); }

inline __mmask16 first_lanes(std::size_t count) {
  return static_cast<__mmask16>(count >= kLanes ? 0xffffu : (1u << count) - 1);
}

// Store values as the input of a product, from the `column`th value of a row on.
template <Precision precision>
inline void store_input(float* row, std::size_t column, Vector values, __mmask16 lanes = 0xffff) {
  if constexpr (precision == Precision::kFloat32) {
    _mm512_mask_storeu_ps(row + column, lanes, values);
  } else {
    const auto halves = reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(values));
    _mm256_mask_storeu_epi16(reinterpret_cast<std::uint16_t*>(row) + column, lanes, halves);
  }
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

// Rows become columns. Four perfect shuffles do it, as each rotates the bits of an item's place.
inline void transpose(Vector (&square)[kLanes]) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(kLanes / 2));
#pragma GCC unroll 4
  for (int shuffle = 0; shuffle < 4; ++shuffle) {
    Vector mixed[kLanes];
#pragma GCC unroll 8
    for (std::size_t n = 0; n < kLanes / 2; ++n) {
      mixed[2 * n] = _mm512_permutex2var_ps(square[n], low, square[n + kLanes / 2]);
      mixed[2 * n + 1] = _mm512_permutex2var_ps(square[n], high, square[n + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (std::size_t n = 0; n < kLanes; ++n) square[n] = mixed[n];
  }
}

// Horner's rule, from the highest power down.
template <typename... Floats>
inline Vector polynomial(Vector x, float highest, Floats... others) {
  Vector sum = all(highest);
  ((sum = _mm512_fmadd_ps(sum, x, all(others))), ...);
  return sum;
}

// 2 to the power x, for x <= 0: the Taylor series of the fraction, scaled by the whole part.
inline Vector power_of_two(Vector x) {
  // The floor keeps results out of the subnormal range, where arithmetic is slow. NaN passes.
  x = _mm512_max_ps(all(-100), x);
  const Vector whole = _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  const Vector series = polynomial(x - whole, 1.5403530e-4f, 1.3333558e-3f, 9.6181291e-3f,
                                   5.5504109e-2f, 0.24022651f, 0.69314718f, 1.0f);
  return _mm512_scalef_ps(series, whole);
}

constexpr float kLog2E = 1.44269504f;

// x times the normal distribution function, whose tail is formula 26.2.17 of Abramowitz and Stegun.
inline Vector gelu(Vector x) {
  const Vector size = _mm512_abs_ps(x);
  const Vector divisor = _mm512_fmadd_ps(size, all(0.2316419f), all(1));
  Vector t = _mm512_rcp14_ps(divisor);
  t = t * _mm512_fnmadd_ps(divisor, t, all(2));
  constexpr float kPeak = 0.39894228f;
  const Vector series =
      polynomial(t, 1.330274429f * kPeak, -1.821255978f * kPeak, 1.781477937f * kPeak,
                 -0.356563782f * kPeak, 0.319381530f * kPeak);
  const Vector tail = series * t * power_of_two(x * x * all(-kLog2E / 2));
  return _mm512_fnmadd_ps(size, tail, _mm512_max_ps(x, all(0)));
}

}  // namespace seqassets::encoder
