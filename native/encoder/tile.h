// The innermost loop of every matrix product.
#pragma once

#include <algorithm>
#include <cstring>

#include "vectors.h"

namespace seqassets::encoder {

// Six rows of four vectors take 24 of the 32 registers, and leave enough for the operands.
constexpr std::size_t kTileRows = 6;
constexpr std::size_t kPanelVectors = 4;
constexpr std::size_t kPanelWidth = kPanelVectors * kLanes;

// Multiply six rows of `depth` words by a panel, which has `depth` rows of kPanelWidth words, and
// call `finish(row, column, sums)` for each vector of the result. Meanwhile fetch `ahead_lines`
// cache lines from `ahead` on.
template <Precision precision, std::size_t vectors, typename Finish>
[[gnu::flatten]] inline void multiply_tile(Rows left, const float* panel, std::size_t depth, Finish finish,
                          const float* ahead = nullptr, std::size_t ahead_lines = 0) {
  Vector sums[kTileRows * vectors];
#pragma GCC unroll 24
  for (Vector& sum : sums) sum = all(0);

  const auto step = [&](std::size_t k) __attribute__((always_inline)) {
    Vector right[vectors];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < vectors; ++v) right[v] = load(panel + k * kPanelWidth + v * kLanes);
#pragma GCC unroll 6
    for (std::size_t row = 0; row < kTileRows; ++row) {
      std::int32_t bits;
      std::memcpy(&bits, left[row] + k, sizeof bits);
      const __m512i word = _mm512_set1_epi32(bits);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) {
        Vector& sum = sums[row * vectors + v];
        if constexpr (precision == Precision::kFloat32) {
          sum = _mm512_fmadd_ps(_mm512_castsi512_ps(word), right[v], sum);
        } else {
          sum = _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(word),
                                 reinterpret_cast<__m512bh>(right[v]));
        }
      }
    }
  };
  // The processor's own prefetcher loses track at each new tile, so the next is asked for here.
  constexpr std::size_t kStepsARound = 4;
  const float* next_tile = left[kTileRows];
  std::size_t k = 0;
  for (std::size_t round = 0; ahead_lines && k + kStepsARound <= depth; ++round) {
    _mm_prefetch(ahead + std::min(round, ahead_lines) * kLanes, _MM_HINT_T1);
    _mm_prefetch(next_tile + 2 * round * kLanes, _MM_HINT_T1);
    _mm_prefetch(next_tile + (2 * round + 1) * kLanes, _MM_HINT_T1);
#pragma GCC unroll 4
    for (std::size_t turn = 0; turn < kStepsARound; ++turn) step(k++);
  }
  for (; k < depth; ++k) step(k);

#pragma GCC unroll 24
  for (std::size_t n = 0; n < kTileRows * vectors; ++n) {
    finish(n / vectors, n % vectors * kLanes, sums[n]);
  }
}

}  // namespace seqassets::encoder
