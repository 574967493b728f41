#include "layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "tile.h"

namespace seqassets::encoder {

// The feed-forward part goes this many features at a time, so that its panels fit in the cache.
constexpr std::size_t kSlice = 768;
// A long row goes through the products in pieces of at most this many tokens, for the same reason.
constexpr std::size_t kPieceTokens = 86 * kTileRows;

struct Workspace {
  std::size_t tokens;
  Rows hidden;  // float32 in either precision, so that rounding does not pile up over the layers.
  Rows input;   // What the next product takes, in the layers' precision.
  Rows joint;
  Rows between;  // The attention's context, or a slice of the expansion.
  float* scratch;
};

namespace {

// Where a norm's result goes besides the workspace's `input`.
enum class Into { kInputOnly, kHiddenToo };

template <Precision precision>
void normalize(const Norm& norm, const Workspace& space, Into into) {
  const std::size_t width = norm.scale.size();
  const float share = 1 / static_cast<float>(width);
  for (std::size_t token = 0; token < space.tokens; ++token) {
    float* row = space.hidden[token];
    Vector total = all(0), squares = all(0);
    for (std::size_t k = 0; k < width; k += kLanes) total += load(row + k);
    const Vector mean = all(sum_of(total) * share);
    for (std::size_t k = 0; k < width; k += kLanes) {
      const Vector centred = load(row + k) - mean;
      squares = times_plus(centred, centred, squares);
    }
    const Vector factor = all(1 / std::sqrt(sum_of(squares) * share + norm.epsilon));
    for (std::size_t k = 0; k < width; k += kLanes) {
      const Vector unit = (load(row + k) - mean) * factor;
      const Vector values = times_plus(unit, load(&norm.scale[k]), load(&norm.shift[k]));
      if (into == Into::kHiddenToo) store(row + k, values);
      store_input<precision>(space.input[token], k, values);
    }
  }
}

void normalize(const Norm& norm, const Workspace& space, Precision precision, Into into) {
  in_precision(precision, [&]<Precision stored>() { normalize<stored>(norm, space, into); });
}

// Pieces are of about one size, and all but the last are whole tiles.
void for_each_piece(const Workspace& space, const auto& work) {
  const std::size_t pieces = round_up(space.tokens, kPieceTokens) / kPieceTokens;
  const std::size_t step = round_up(round_up(space.tokens, pieces) / pieces, kTileRows);
  for (std::size_t first = 0; first < space.tokens; first += step) {
    work(Workspace{std::min(step, space.tokens - first), space.hidden.from(first),
                   space.input.from(first), space.joint.from(first), space.between.from(first),
                   space.scratch});
  }
}

// Each thread keeps its memory from batch to batch: fresh pages would cost a fault each.
Workspace workspace(const Shape& shape, std::size_t tokens, std::size_t longest) {
  // The extra cache line keeps the rows of a tile out of one another's cache sets.
  const auto stride = [](std::size_t words) { return round_up(words, kPanelWidth) + kLineWords; };
  const std::size_t hidden = stride(shape.width), joint = stride(3 * shape.width);
  const std::size_t input = stride(words_for(shape.width, shape.precision));
  const std::size_t between = stride(words_for(std::max(shape.width, kSlice), shape.precision));
  const std::size_t rows = tokens + kTileRows,
                    activations = rows * (hidden + input + joint + between);
  const std::size_t words = activations + Attention(shape.width, shape.heads).words_needed(longest);
  thread_local Buffer memory;
  if (memory.size() < words) memory = Buffer(words);
  float* next = memory.data();
  const auto take = [&](std::size_t row_words) {
    const Rows taken{std::exchange(next, next + rows * row_words), row_words};
    // The last tile computes on these spare rows too.
    std::fill(taken[tokens], next, 0.0f);
    return taken;
  };
  return {tokens, take(hidden), take(input), take(joint), take(between), next};
}

}  // namespace

Layer::Layer(Shape shape, const Weights& query_key_value, const Weights& attention_out,
             Norm attention_norm, const Weights& expand, const Weights& contract, Norm output_norm)
    : shape_(shape),
      attention_norm_(std::move(attention_norm)),
      output_norm_(std::move(output_norm)) {
  if (shape.precision == Precision::kBfloat16 && !kHasBfloat16) {
    throw std::invalid_argument("these kernels have no bfloat16");
  }
  std::vector<Weights> blocks{query_key_value, attention_out};
  for (std::size_t first = 0; first < expand.outputs; first += kSlice) {
    const std::size_t count = std::min(kSlice, expand.outputs - first);
    blocks.push_back({expand.first + first * expand.stride, expand.stride, count, expand.inputs,
                      expand.bias + first});
    blocks.push_back({contract.first + first, contract.stride, contract.outputs, count,
                      first ? nullptr : contract.bias});
  }
  std::vector<std::size_t> starts{0};
  for (const Weights& block : blocks) {
    starts.push_back(starts.back() + Linear::words_needed(block, shape.precision));
  }
  memory_ = Buffer(starts.back());
  for (std::size_t n = 0; n < blocks.size(); ++n) {
    products_.emplace_back(blocks[n], shape.precision, memory_.data() + starts[n]);
  }
}

void Layer::run(const Workspace& space, std::span<const std::size_t> lengths,
                const float* rotations) const {
  const Precision precision = shape_.precision;
  const bool norm_first = shape_.norm_first;
  for_each_piece(space, [&](const Workspace& piece) {
    if (norm_first) normalize(attention_norm_, piece, precision, Into::kInputOnly);
    products_[0].write(piece.input, piece.tokens, piece.joint);
  });
  const Attention attention(shape_.width, shape_.heads);
  std::size_t first = 0;
  for (const std::size_t length : lengths) {
    const Rows joint = space.joint.from(first);
    if (rotations) attention.rotate(joint, length, rotations);
    attention.run(joint, length, space.between.from(first), precision, space.scratch);
    first += length;
  }
  for_each_piece(space, [&](const Workspace& piece) {
    products_[1].add_to(piece.between, piece.tokens, piece.hidden);
    if (norm_first) {
      normalize(output_norm_, piece, precision, Into::kInputOnly);
    } else {
      normalize(attention_norm_, piece, precision, Into::kHiddenToo);
    }
    for (std::size_t n = 2; n < products_.size(); n += 2) {
      products_[n].write_activated(piece.input, piece.tokens, piece.between, shape_.activation);
      products_[n + 1].add_to(piece.between, piece.tokens, piece.hidden);
    }
    if (!norm_first) normalize(output_norm_, piece, precision, Into::kHiddenToo);
  });
}

void encode(const Model& model, float* hidden, std::span<const std::size_t> lengths) {
  const Shape& shape = model.layers.front()->shape();
  const std::size_t tokens = std::accumulate(lengths.begin(), lengths.end(), std::size_t{0});
  const Workspace space = workspace(shape, tokens, std::ranges::max(lengths));
  const Rows states{hidden, shape.width};
  for (std::size_t n = 0; n < tokens; ++n) std::copy_n(states[n], shape.width, space.hidden[n]);
  if (model.input_norm) normalize(*model.input_norm, space, shape.precision, Into::kHiddenToo);
  for (const Layer* layer : model.layers) layer->run(space, lengths, model.rotations);
  if (model.final_norm) normalize(*model.final_norm, space, shape.precision, Into::kHiddenToo);
  for (std::size_t n = 0; n < tokens; ++n) std::copy_n(space.hidden[n], shape.width, states[n]);
}

}  // namespace seqassets::encoder
