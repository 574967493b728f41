#include "attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tile.h"

namespace seqassets::encoder {
namespace {

using enum Precision;

// Multiply six rows by as many panels as `columns` takes, the last no wider than it must be.
template <typename Finish>
void multiply(Rows left, const float* panels, std::size_t depth, std::size_t columns,
              Finish finish) {
  const auto fetch_nothing = [](std::size_t) {};
  for (std::size_t first = 0; first < columns; first += kPanelWidth) {
    const float* panel = panels + first * depth;
    const auto shifted = [=](std::size_t row, std::size_t column, Vector sums) {
      finish(row, first + column, sums);
    };
    switch (round_up(columns - first, kLanes) / kLanes) {
      case 1:
        multiply_tile<kFloat32, 1, 1>(left, panel, depth, shifted, fetch_nothing);
        break;
      case 2:
        multiply_tile<kFloat32, 2, 1>(left, panel, depth, shifted, fetch_nothing);
        break;
      case 3:
        multiply_tile<kFloat32, 3, 1>(left, panel, depth, shifted, fetch_nothing);
        break;
      default:
        multiply_tile<kFloat32, 4, 1>(left, panel, depth, shifted, fetch_nothing);
    }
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
      store(panel + token * kPanelWidth + k % kPanelWidth,
            _mm512_maskz_loadu_ps(first_lanes(size - k), values[token] + k));
    }
  }
}

// Turn scores into the numerators of their softmax, and give one over the denominator.
float exponentiate(float* scores, std::size_t length) {
  Vector highest = all(std::numeric_limits<float>::lowest()), total = all(0);
  for (std::size_t k = 0; k < length; k += kLanes) {
    highest = _mm512_mask_max_ps(highest, first_lanes(length - k), highest, load(scores + k));
  }
  highest = all(_mm512_reduce_max_ps(highest));
  for (std::size_t k = 0; k < length; k += kLanes) {
    const Vector below = _mm512_maskz_sub_ps(first_lanes(length - k), load(scores + k), highest);
    const Vector weights = power_of_two(below);
    store(scores + k, weights);
    total = _mm512_mask_add_ps(total, first_lanes(length - k), total, weights);
  }
  return 1 / _mm512_reduce_add_ps(total);
}

}  // namespace

std::size_t Attention::words_needed(std::size_t length) const {
  return (round_up(length, kPanelWidth) + kLanes) *
         (2 * round_up(head_size_, kPanelWidth) + kTileRows);
}

void Attention::run(Rows joint, std::size_t length, Rows context, Precision precision,
                    float* scratch) const {
  const std::size_t size = head_size_, padded = round_up(length, kPanelWidth);
  float *keys = scratch, *values = keys + padded * round_up(size, kPanelWidth);
  const Rows scores{values + padded * round_up(size, kPanelWidth), padded + kLanes};
  const Vector scale = all(kLog2E / std::sqrt(static_cast<float>(size)));
  for (std::size_t head = 0; head < width_; head += size) {
    lay_out_keys(joint.from(0, width_ + head), length, size, keys);
    lay_out_values(joint.from(0, 2 * width_ + head), length, size, values);
    for (std::size_t top = 0; top < length; top += kTileRows) {
      // These tokens' queries, keys and values for the next head have left the cache by now.
      for (std::size_t row = top; row < top + kTileRows; ++row) {
        for (std::size_t part = head + size; part < 3 * width_; part += width_) {
          for (std::size_t k = 0; k < size; k += kLanes) prefetch(joint[row] + part + k);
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
        const __mmask16 lanes = first_lanes(size - column);
        precision == kFloat32
            ? store_input<kFloat32>(context[top + row], head + column, mean, lanes)
            : store_input<kBfloat16>(context[top + row], head + column, mean, lanes);
      });
    }
  }
}

}  // namespace seqassets::encoder
