// The innermost loop of every matrix product.
#pragma once

#include <algorithm>
#include <cstring>

#include "vectors.h"

namespace seqassets::encoder {

// A tile's sums take three quarters of the registers, and leave enough for the operands.
constexpr std::size_t kTileRows = 6;
constexpr std::size_t kPanelVectors = kRegisters / 8;
constexpr std::size_t kPanelWidth = kPanelVectors * kLanes;
// Inputs are padded to whole vectors, so this divides every depth.
constexpr std::size_t kStepsARound = 4;

// Rows, read as if they were transposed.
struct Columns {
  Rows rows;
};

inline const float* word_at(Rows left, std::size_t row, std::size_t k) { return left[row] + k; }
inline const float* word_at(Columns left, std::size_t row, std::size_t k) {
  return left.rows[k] + row;
}

// Store `count` vectors that a product will sum over, one a row. In bfloat16 two share a row.
template <Precision precision>
inline void store_down(Rows rows, std::size_t count, const auto& vector_at) {
  if constexpr (precision == Precision::kFloat32) {
    for (std::size_t n = 0; n < count; ++n) store(rows[n], vector_at(n));
  } else {
    for (std::size_t n = 0; n < count; n += 2) {
      const auto first = vector_at(n);
      store(rows[n / 2], paired(first, n + 1 < count ? vector_at(n + 1) : all(0)));
    }
  }
}

// Lay up to kPanelWidth rows of `depth` words out as the columns of a panel. Lanes past the last
// are zeroed, since stale bits there could be slow subnormals.
inline void lay_out_columns(Rows rows, std::size_t count, std::size_t depth, float* panel) {
  for (std::size_t first = 0; first < count; first += kLanes) {
    for (std::size_t k = 0; k < depth; k += kLanes) {
      Vector square[kLanes];
#pragma GCC unroll 16
      for (std::size_t n = 0; n < kLanes; ++n) {
        square[n] = first + n < count ? load_first(rows[first + n] + k, depth - k) : all(0);
      }
      transpose(square);
#pragma GCC unroll 16
      for (std::size_t n = 0; n < kLanes; ++n) {
        if (k + n < depth) store(panel + (k + n) * kPanelWidth + first, square[n]);
      }
    }
  }
}

// Multiply a few rows of `depth` words by a panel, which has `depth` rows of kPanelWidth words, and
// call `finish(row, column, sums)` for each vector of the result. The words go in rounds of
// `steps`, which divides `depth`, and `fetch(round)` may ask for memory that will be needed soon.
template <Precision precision, std::size_t vectors, std::size_t steps, std::size_t rows = kTileRows>
[[gnu::always_inline, gnu::flatten]] inline void multiply_tile(auto left, const float* panel,
                                                               std::size_t depth,
                                                               const auto& finish,
                                                               const auto& fetch) {
  Vector sums[rows * vectors];
#pragma GCC unroll 24
  for (Vector& sum : sums) sum = all(0);

  const auto step = [&](std::size_t k) __attribute__((always_inline)) {
    Vector right[vectors];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < vectors; ++v) right[v] = load(panel + k * kPanelWidth + v * kLanes);
#pragma GCC unroll 6
    for (std::size_t row = 0; row < rows; ++row) {
      std::int32_t bits;
      std::memcpy(&bits, word_at(left, row, k), sizeof bits);
      const Vector word = all_bits(bits);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) {
        Vector& sum = sums[row * vectors + v];
        sum = multiply_add<precision>(sum, word, right[v]);
      }
    }
  };
  for (std::size_t round = 0; round < depth / steps; ++round) {
    fetch(round);
#pragma GCC unroll 4
    for (std::size_t turn = 0; turn < steps; ++turn) step(round * steps + turn);
  }

#pragma GCC unroll 24
  for (std::size_t n = 0; n < rows * vectors; ++n) {
    finish(n / vectors, n % vectors * kLanes, sums[n]);
  }
}

}  // namespace seqassets::encoder
