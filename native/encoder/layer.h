// The layers of a BERT-style encoder, run on one thread over rows that are laid end to end.
#pragma once

#include <span>
#include <vector>

#include "attention.h"
#include "linear.h"

namespace seqassets::encoder {

struct Shape {
  std::size_t width, heads;  // The width is a multiple of 16, and of the number of heads.
  Precision precision;

  bool operator==(const Shape&) const = default;
};

struct Norm {
  std::vector<float> scale, shift;
  float epsilon;
};

struct Workspace;

class Layer {
 public:
  Layer(Shape shape, const Weights& query_key_value, const Weights& attention_out,
        Norm attention_norm, const Weights& expand, const Weights& contract, Norm output_norm);

  const Shape& shape() const { return shape_; }
  void run(const Workspace& space, std::span<const std::size_t> lengths) const;

 private:
  Shape shape_;
  Norm attention_norm_, output_norm_;
  Buffer memory_;
  // In the order of their use: query-key-value, attention's output, and then by turns a slice of
  // the expansion and the matching slice of the contraction.
  std::vector<Linear> products_;
};

// Turn summed embeddings [tokens, width] into last hidden states, in place. All layers have one
// shape. Any number of threads may do this at once.
void encode(const Norm& input_norm, std::span<const Layer* const> layers, float* hidden,
            std::span<const std::size_t> lengths);

}  // namespace seqassets::encoder
