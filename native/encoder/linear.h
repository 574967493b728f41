// A linear layer, laid out once for the product, and fused with the step that follows it.
#pragma once

#include "buffer.h"

namespace seqassets::encoder {

enum class Activation { kGelu, kRelu };

// A block of a weight matrix as torch stores it: one row an output.
struct Weights {
  const float* first;
  std::size_t stride, outputs, inputs;
  const float* bias;  // May be null.
};

// Inputs and outputs are padded with zeros to whole panels, and the rows to whole tiles.
class Linear {
 public:
  // It keeps its copy of the weights in `memory`, which has room for `words_needed`.
  Linear(const Weights& weights, Precision precision, float* memory);
  static std::size_t words_needed(const Weights& weights, Precision precision);

  void write(Rows input, std::size_t rows, Rows floats) const;
  void add_to(Rows input, std::size_t rows, Rows floats) const;
  // The result is in the layer's precision, ready for the next product.
  void write_activated(Rows input, std::size_t rows, Rows next_input, Activation activation) const;

 private:
  template <Precision precision, Precision stored, typename Finish>
  void multiply(Rows input, std::size_t rows, Rows output, Finish finish) const;

  Precision precision_;
  std::size_t outputs_, depth_;
  float *bias_, *panels_;
};

}  // namespace seqassets::encoder
