// The layers of an encoder like BERT or ESM, run on one thread over rows that are laid end to end.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "attention.h"
#include "linear.h"

namespace seqassets::encoder {

struct Shape {
  std::size_t width, heads;  // The width is a multiple of 16, and of the number of heads.
  Precision precision;
  Activation activation;
  // Whether a norm is applied to the input of attention and of the feed-forward part, as in ESM, or
  // to the residual stream after each of them, as in BERT.
  bool norm_first;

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
  void run(const Workspace& space, std::span<const std::size_t> lengths,
           const float* rotations) const;

 private:
  Shape shape_;
  Norm attention_norm_, output_norm_;
  Buffer memory_;
  // In the order of their use: query-key-value, attention's output, and then by turns a slice of
  // the expansion and the matching slice of the contraction.
  std::vector<Linear> products_;
};

struct Model {
  std::optional<Norm> input_norm;    // Only layers that have their norms first can go without.
  std::vector<const Layer*> layers;  // There is at least one, and all have one shape.
  std::optional<Norm> final_norm;
  // As `Attention::rotate` takes them, for the longest row. Null where positions are not rotary.
  const float* rotations;
};

// Turn summed embeddings [tokens, width] into hidden states, in place. Any number of threads may do
// this at once.
void encode(const Model& model, float* hidden, std::span<const std::size_t> lengths);

}  // namespace seqassets::encoder
