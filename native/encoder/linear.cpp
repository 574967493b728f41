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
  const std::size_t stride = depth_ + kLineWords;
  std::vector<float> words(kPanelWidth * stride);
  for (std::size_t first = 0; first < weights.outputs; first += kPanelWidth) {
    const std::size_t count = std::min(kPanelWidth, weights.outputs - first);
    for (std::size_t n = 0; n < count; ++n) {
      const float* row = weights.first + (first + n) * weights.stride;
      for (std::size_t k = 0; k < weights.inputs; k += kLanes) {
        const Vector values = load_first(row + k, weights.inputs - k);
        in_precision(precision, [&]<Precision stored>() {
          store_input<stored>(&words[n * stride], k, values);
        });
      }
    }
    lay_out_columns({words.data(), stride}, count, depth_, panels_ + first * depth_);
  }
}

// A panel stays in the second-level cache while all the rows pass it. The processor's own
// prefetcher loses track at each new tile, so a tile asks for the next one's rows, for the lines
// that its own results go to, and for its share of the next panel.
template <Precision precision, Precision stored, typename Finish>
void Linear::multiply(Rows input, std::size_t rows, Rows output, Finish finish) const {
  const std::size_t tiles = round_up(rows, kTileRows) / kTileRows, rounds = depth_ / kStepsARound;
  const std::size_t words_a_round = std::min(kLineWords, kStepsARound * kPanelWidth / tiles + 1);
  for (std::size_t first = 0; first < outputs_; first += kPanelWidth) {
    const float *panel = panels_ + first * depth_, *bias = bias_ + first;
    for (std::size_t tile = 0; tile < tiles; ++tile) {
      const Rows left = input.from(tile * kTileRows);
      const Rows results = output.from(tile * kTileRows, words_for(first, stored));
      const float* next_panel = panel + depth_ * kPanelWidth + tile * rounds * words_a_round;
      for (std::size_t row = 0; row < kTileRows; ++row) {
        for (std::size_t k = 0; k < words_for(kPanelWidth, stored); k += kLineWords)
          prefetch(results[row] + k);
      }
      multiply_tile<precision, kPanelVectors, kStepsARound>(
          left, panel, depth_,
          [&](std::size_t row, std::size_t column, Vector sums) {
            finish(results[row], column, sums + load(bias + column));
          },
          [&](std::size_t round) {
            prefetch(left[kTileRows] + 2 * round * kLineWords);
            prefetch(left[kTileRows] + (2 * round + 1) * kLineWords);
            prefetch(next_panel + round * words_a_round);
          });
    }
  }
}

void Linear::write(Rows input, std::size_t rows, Rows floats) const {
  const auto finish = [](float* row, std::size_t column, Vector values) {
    store(row + column, values);
  };
  in_precision(precision_, [&]<Precision precision>() {
    multiply<precision, kFloat32>(input, rows, floats, finish);
  });
}

void Linear::add_to(Rows input, std::size_t rows, Rows floats) const {
  const auto finish = [](float* row, std::size_t column, Vector values) {
    store(row + column, load(row + column) + values);
  };
  in_precision(precision_, [&]<Precision precision>() {
    multiply<precision, kFloat32>(input, rows, floats, finish);
  });
}

void Linear::write_activated(Rows input, std::size_t rows, Rows next_input,
                             Activation activation) const {
  const auto write_with = [&](auto activate) {
    in_precision(precision_, [&]<Precision precision>() {
      multiply<precision, precision>(input, rows, next_input,
                                     [=](float* row, std::size_t column, Vector values) {
                                       store_input<precision>(row, column, activate(values));
                                     });
    });
  };
  if (activation == Activation::kGelu) {
    write_with([](Vector x) { return gelu(x); });
  } else {
    write_with([](Vector x) { return larger(all(0), x); });
  }
}

}  // namespace seqassets::encoder
