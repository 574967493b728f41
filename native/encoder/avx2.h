// The operations on vectors, for AVX2 with FMA. avx512.h says what each one does.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "buffer.h"

namespace seqassets::encoder {

using Vector = __m256;
constexpr std::size_t kLanes = 8, kRegisters = 16;
constexpr bool kHasBfloat16 = false;

inline Vector all(float value) { return _mm256_set1_ps(value); }
inline Vector all_bits(std::int32_t bits) { return _mm256_castsi256_ps(_mm256_set1_epi32(bits)); }
inline Vector load(const float* from) { return _mm256_loadu_ps(from); }
inline void store(float* to, Vector values) { _mm256_storeu_ps(to, values); }

inline __m256i first_lanes(std::size_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(std::min(count, kLanes))),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// Masked moves are slow here, so whole vectors go without.
inline Vector load_first(const float* from, std::size_t count) {
  return count >= kLanes ? load(from) : _mm256_maskload_ps(from, first_lanes(count));
}

// It is named in code for bfloat16, which is never compiled here.
Vector paired(Vector low, Vector high);

template <Precision precision>
inline void store_input(float* row, std::size_t column, Vector values, std::size_t count = kLanes) {
  static_assert(precision == Precision::kFloat32);
  count >= kLanes ? store(row + column, values)
                  : _mm256_maskstore_ps(row + column, first_lanes(count), values);
}

inline Vector times_plus(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
inline Vector minus_times(Vector c, Vector a, Vector b) { return _mm256_fnmadd_ps(a, b, c); }
inline Vector magnitude(Vector x) { return _mm256_andnot_ps(all(-0.0f), x); }
inline Vector rough_reciprocal(Vector x) { return _mm256_rcp_ps(x); }
inline Vector larger(Vector a, Vector b) { return _mm256_max_ps(a, b); }
// `whole` is from -126 to 127, and goes into a float's exponent.
inline Vector times_power_of_two(Vector x, Vector whole) {
  return x * _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(whole + all(127)), 23));
}
inline Vector rounded(Vector x) {
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

inline float sum_of(Vector x) {
  x += _mm256_permute2f128_ps(x, x, 1);
  x += _mm256_permute_ps(x, _MM_SHUFFLE(1, 0, 3, 2));
  return (x + _mm256_permute_ps(x, _MM_SHUFFLE(2, 3, 0, 1)))[0];
}

inline void interleave(Vector a, Vector b, Vector& low, Vector& high) {
  const Vector fronts = _mm256_unpacklo_ps(a, b), backs = _mm256_unpackhi_ps(a, b);
  low = _mm256_permute2f128_ps(fronts, backs, 0x20);
  high = _mm256_permute2f128_ps(fronts, backs, 0x31);
}

}  // namespace seqassets::encoder
