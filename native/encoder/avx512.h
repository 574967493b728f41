// The operations on vectors, for AVX-512. avx2.h has the same names.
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
constexpr std::size_t kLanes = 16, kRegisters = 32;
constexpr bool kHasBfloat16 = true;

inline Vector all(float value) { return _mm512_set1_ps(value); }
inline Vector all_bits(std::int32_t bits) { return _mm512_castsi512_ps(_mm512_set1_epi32(bits)); }
inline Vector load(const float* from) { return _mm512_loadu_ps(from); }
inline void store(float* to, Vector values) { _mm512_storeu_ps(to, values); }

inline __mmask16 first_lanes(std::size_t count) {
  return static_cast<__mmask16>(count >= kLanes ? 0xffffu : (1u << count) - 1);
}

// The other lanes are zero, and their memory is not touched.
inline Vector load_first(const float* from, std::size_t count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

// Each word gets the bfloat16 of a lane of `low`, and above it that of the same lane of `high`.
inline Vector paired(Vector low, Vector high) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i order = _mm512_add_epi32(_mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x10001)),
                                         _mm512_set1_epi32(kLanes << 16));
  const auto halves = reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low));
  return _mm512_castsi512_ps(_mm512_permutexvar_epi16(order, halves));
}

// Store values as the input of a product, from the `column`th value of a row on.
template <Precision precision>
inline void store_input(float* row, std::size_t column, Vector values, std::size_t count = kLanes) {
  const __mmask16 lanes = first_lanes(count);
  if constexpr (precision == Precision::kFloat32) {
    _mm512_mask_storeu_ps(row + column, lanes, values);
  } else {
    const auto halves = reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(values));
    _mm256_mask_storeu_epi16(reinterpret_cast<std::uint16_t*>(row) + column, lanes, halves);
  }
}

inline Vector times_plus(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
inline Vector minus_times(Vector c, Vector a, Vector b) { return _mm512_fnmadd_ps(a, b, c); }
inline Vector magnitude(Vector x) { return _mm512_abs_ps(x); }
inline Vector rough_reciprocal(Vector x) { return _mm512_rcp14_ps(x); }
// `b` where either is NaN.
inline Vector larger(Vector a, Vector b) { return _mm512_max_ps(a, b); }
inline Vector times_power_of_two(Vector x, Vector whole) { return _mm512_scalef_ps(x, whole); }
inline Vector rounded(Vector x) {
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

inline float sum_of(Vector x) { return _mm512_reduce_add_ps(x); }

// The lanes of `a` and `b` by turns: their first halves go to `low`, and the rest to `high`.
inline void interleave(Vector a, Vector b, Vector& low, Vector& high) {
  const __m512i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  low = _mm512_permutex2var_ps(a, order, b);
  high = _mm512_permutex2var_ps(a, _mm512_add_epi32(order, _mm512_set1_epi32(kLanes / 2)), b);
}

}  // namespace seqassets::encoder
