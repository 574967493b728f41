#include "linear.h"

#include <algorithm>
#include <vector>

#include "tile.h"

namespace seqassets::encoder {

using enum Precision;

std::size_t Linear::words_needed(const Weights& weights, Precision precision) {
  const std::size_t depth = words_for(round_up(weights.inputs, kLanes), precision);
  return round_up(weights.outputs, kPanelWidth) * (depth + 1);
}

Linear::Linear(const Weights& weights, Precision precision, float* memory)
    : precision_(precision),
      outputs_(round_up(weights.outputs, kPanelWidth)),
      depth_(words_for(round_up(weights.inputs, kLanes), precision)),
      bias_(memory),
      panels_(memory + outputs_) {
  if (weights.bias) std::copy_n(weights.bias, weights.outputs, bias_);
  // A panel's rows are converted together and then transposed, so that its writes are in order.
  const std::size_t stride = depth_ + kLanes;
  std::vector<float> words(kPanelWidth * stride);
  for (std::size_t first = 0; first < weights.outputs; first += kPanelWidth) {
    const std::size_t count = std::min(kPanelWidth, weights.outputs - first);
    for (std::size_t n = 0; n < count; ++n) {
      const float* row = weights.first + (first + n) * weights.stride;
      for (std::size_t k = 0; k < weights.inputs; k += kLanes) {
        const Vector values = _mm512_maskz_loadu_ps(first_lanes(weights.inputs - k), row + k);
        precision == kFloat32 ? store_input<kFloat32>(&words[n * stride], k, values)
                              : store_input<kBfloat16>(&words[n * stride], k, values);
      }
    }
    for (std::size_t k = 0; k < depth_; ++k) {
      float* line = panels_ + first * depth_ + k * kPanelWidth;
      for (std::size_t n = 0; n < count; ++n) std::memcpy(line + n, &words[n * stride + k], 4);
    }
  }
}

// A panel stays in the second-level cache while all the rows pass it, and each tile fetches its
// share of the panel that lies next in memory.
template <Precision precision, typename Finish>
void Linear::multiply(Rows input, std::size_t rows, Finish finish) const {
  const std::size_t tiles = round_up(rows, kTileRows) / kTileRows;
  const std::size_t lines_a_tile = depth_ * kPanelVectors / tiles + 1;
  for (std::size_t first = 0; first < outputs_; first += kPanelWidth) {
    const float *panel = panels_ + first * depth_, *bias = bias_ + first;
    for (std::size_t tile = 0; tile < tiles; ++tile) {
      const std::size_t top = tile * kTileRows;
      multiply_tile<precision, kPanelVectors>(
          input.from(top), panel, depth_,
          [=](std::size_t row, std::size_t column, Vector sums) __attribute__((always_inline)) {
            finish(top + row, first + column, sums + load(bias + column));
          },
          panel + depth_ * kPanelWidth + tile * lines_a_tile * kLanes, lines_a_tile);
    }
  }
}

void Linear::write(Rows input, std::size_t rows, Rows floats) const {
  const auto finish = [=](std::size_t row, std::size_t column, Vector values) {
    store(floats[row] + column, values);
  };
  precision_ == kFloat32 ? multiply<kFloat32>(input, rows, finish)
                         : multiply<kBfloat16>(input, rows, finish);
}

void Linear::add_to(Rows input, std::size_t rows, Rows floats) const {
  const auto finish = [=](std::size_t row, std::size_t column, Vector values) {
    store(floats[row] + column, load(floats[row] + column) + values);
  };
  precision_ == kFloat32 ? multiply<kFloat32>(input, rows, finish)
                         : multiply<kBfloat16>(input, rows, finish);
}

void Linear::write_gelu(Rows input, std::size_t rows, Rows next_input) const {
  const auto run = [&]<Precision precision>() {
    multiply<precision>(input, rows, [=](std::size_t row, std::size_t column, Vector values) {
      store_input<precision>(next_input[row], column, gelu(values));
    });
  };
  precision_ == kFloat32 ? run.operator()<kFloat32>() : run.operator()<kBfloat16>();
}

}  // namespace seqassets::encoder
