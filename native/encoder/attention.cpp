#include "attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tile.h"

namespace seqassets::encoder {
namespace {

using enum Precision;

// Multiply by no more of a panel's vectors than `columns` takes.
template <std::size_t vectors = kPanelVectors>
void multiply_panel(Rows left, const float* panel, std::size_t depth, std::size_t columns,
                    const auto& finish) {
  if constexpr (vectors > 1) {
    if (columns <= (vectors - 1) * kLanes) {
      return multiply_panel<vectors - 1>(left, panel, depth, columns, finish);
    }
  }
  multiply_tile<kFloat32, vectors, 1>(left, panel, depth, finish, [](std::size_t) {});
}

// Multiply six rows by as many panels as `columns` takes.
void multiply(Rows left, const float* panels, std::size_t depth, std::size_t columns,
              const auto& finish) {
  for (std::size_t first = 0; first < columns; first += kPanelWidth) {
    multiply_panel(left, panels + first * depth, depth, columns - first,
                   [=](std::size_t row, std::size_t column, Vector sums) {
                     finish(row, first + column, sums);
                   });
  }
}

void lay_out_keys(Rows keys, std::size_t length, std::size_t size, float* panels) {
  for (std::size_t first = 0; first < length; first += kPanelWidth) {
    lay_out_columns(keys.from(first), std::min(kPanelWidth, length - first), size,
                    panels + first * size);
  }
}

void lay_out_values(Rows values, std::size_t length, std::size_t size, float* panels) {
  for (std::size_t token = 0; token < length; ++token) {
    for (std::size_t k = 0; k < size; k += kLanes) {
      float* panel = panels + k / kPanelWidth * kPanelWidth * length;
      store(panel + token * kPanelWidth + k % kPanelWidth, load_first(values[token] + k, size - k));
    }
  }
}

// Turn scores into the numerators of their softmax, and give one over the denominator.
float exponentiate(float* scores, std::size_t length) {
  Vector highest = all(std::numeric_limits<float>::lowest()), total = all(0);
  for (std::size_t k = 0; k < length; k += kLanes) {
    highest = larger(highest, keep_first(load(scores + k), length - k, highest));
  }
  highest = all(largest_of(highest));
  for (std::size_t k = 0; k < length; k += kLanes) {
    const Vector below = keep_first(load(scores + k) - highest, length - k, all(0));
    const Vector weights = power_of_two(below);
    store(scores + k, weights);
    total += keep_first(weights, length - k, all(0));
  }
  return 1 / sum_of(total);
}

}  // namespace

std::size_t Attention::words_needed(std::size_t length) const {
  return (round_up(length, kPanelWidth) + kLineWords) *
         (2 * round_up(head_size_, kPanelWidth) + kTileRows);
}

void Attention::run(Rows joint, std::size_t length, Rows context, Precision precision,
                    float* scratch) const {
  const std::size_t size = head_size_, padded = round_up(length, kPanelWidth);
  float *keys = scratch, *values = keys + padded * round_up(size, kPanelWidth);
  const Rows scores{values + padded * round_up(size, kPanelWidth), padded + kLineWords};
  const Vector scale = all(kLog2E / std::sqrt(static_cast<float>(size)));
  for (std::size_t head = 0; head < width_; head += size) {
    lay_out_keys(joint.from(0, width_ + head), length, size, keys);
    lay_out_values(joint.from(0, 2 * width_ + head), length, size, values);
    for (std::size_t top = 0; top < length; top += kTileRows) {
      // These tokens' queries, keys and values for the next head have left the cache by now.
      for (std::size_t row = top; row < top + kTileRows; ++row) {
        for (std::size_t part = head + size; part < 3 * width_; part += width_) {
          for (std::size_t k = 0; k < size; k += kLineWords) prefetch(joint[row] + part + k);
        }
      }
      multiply(joint.from(top, head), keys, size, length,
               [=](std::size_t row, std::size_t column, Vector sums) {
                 store(scores[row] + column, sums * scale);
               });
      // A tile may reach into the next row of the batch. Those results are not kept.
      const std::size_t rows = std::min(kTileRows, length - top);
      float shares[kTileRows] = {};
      for (std::size_t row = 0; row < rows; ++row) shares[row] = exponentiate(scores[row], length);
      multiply(scores, values, length, size, [&](std::size_t row, std::size_t column, Vector sums) {
        if (row >= rows) return;
        const Vector mean = sums * all(shares[row]);
        in_precision(precision, [&]<Precision stored>() {
          store_input<stored>(context[top + row], head + column, mean, size - column);
        });
      });
    }
  }
}

}  // namespace seqassets::encoder
