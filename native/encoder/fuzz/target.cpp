// Runs the kernels on odd shapes, and compares them with the reference. A layer's parts share one
// block of memory, where a stray access lands in a neighbour, so each part also runs alone, on the
// least memory that its header allows.
#include <bit>
#include <numeric>
#include <thread>

#include "made_up.h"
#include "tile.h"

namespace seqassets::encoder {
namespace {

using enum Precision;
using fuzz::between;
using fuzz::one_in;
using reference::Matrix;
using reference::resized;

// A bfloat16 is the upper half of a float, and a word holds two.
Matrix packed(const Matrix& floats, Precision precision) {
  if (precision == kFloat32) return floats;
  Matrix words(floats.rows, floats.columns / 2);
  for (std::size_t n = 0; n < words.values.size(); ++n) {
    const auto low = std::bit_cast<std::uint32_t>(floats.values[2 * n]);
    const auto high = std::bit_cast<std::uint32_t>(floats.values[2 * n + 1]);
    words.values[n] = std::bit_cast<float>(low >> 16 | (high & 0xffff0000));
  }
  return words;
}

Matrix unpacked(const Matrix& words, Precision precision) {
  if (precision == kFloat32) return words;
  Matrix floats(words.rows, words.columns * 2);
  for (std::size_t n = 0; n < words.values.size(); ++n) {
    const auto word = std::bit_cast<std::uint32_t>(words.values[n]);
    floats.values[2 * n] = std::bit_cast<float>(word << 16);
    floats.values[2 * n + 1] = std::bit_cast<float>(word & 0xffff0000);
  }
  return floats;
}

void require_close(const Matrix& found, const Matrix& expected, Precision precision,
                   const char* rule) {
  const float tolerance = precision == kFloat32 ? 2e-5f : 3e-2f;
  for (std::size_t row = 0; row < expected.rows; ++row) {
    for (std::size_t k = 0; k < expected.columns; ++k) {
      fuzz::require(std::abs(found.at(row, k) - expected.at(row, k)) < tolerance, rule);
    }
  }
}

Activation any_activation() { return one_in(2) ? Activation::kGelu : Activation::kRelu; }

void check_linear(Precision precision) {
  const std::size_t rows = between(1, 20), inputs = between(1, 70), outputs = between(1, 140);
  const RandomWeights owned(outputs, inputs);
  Weights weights = owned;
  if (one_in(4)) weights.bias = nullptr;
  std::vector<float> memory(Linear::words_needed(weights, precision));
  const Linear linear(weights, precision, memory.data());

  const std::size_t height = round_up(rows, kTileRows), width = round_up(outputs, kPanelWidth);
  const Matrix plain = random_matrix(rows, inputs), expected = reference::linear(plain, weights);
  Matrix input = packed(resized(plain, height, round_up(inputs, kLanes)), precision);

  Matrix output = random_matrix(height, width);
  const Matrix added = reference::sum(resized(output, rows, outputs), expected);
  linear.add_to(input.view(), rows, output.view());
  require_close(output, added, precision, "a product is added");
  linear.write(input.view(), rows, output.view());
  require_close(output, expected, precision, "a product is written");
  Matrix next(height, words_for(width, precision));
  const Activation activation = any_activation();
  linear.write_activated(input.view(), rows, next.view(), activation);
  require_close(unpacked(next, precision), activated(expected, activation), precision,
                "the activation is applied");
}

void check_attention(Precision precision) {
  // Rows of bfloat16 are whole words, so their width is even.
  const std::size_t heads = precision == kFloat32 ? between(1, 3) : 2;
  // A long row has several blocks of keys, and may be computed in bfloat16.
  const std::size_t length = one_in(4) ? between(90, 200) : between(1, 20);
  const std::size_t size = between(1, length > 20 ? 20 : 70), width = heads * size;
  Matrix plain = random_matrix(length, 3 * width, 2), joint = plain;
  Matrix context(length, words_for(width, precision));
  const Attention attention(width, heads);
  if (size % 2 == 0) {
    const Matrix rotations = random_matrix(length, size);
    attention.rotate(joint.view(), length, rotations.values.data());
    plain = rotated(plain, rotations, {&length, 1});
    require_close(joint, plain, kFloat32, "queries and keys are rotated");
  }
  // Scratch memory holds whatever was left there, which must not reach the result.
  std::vector<float> scratch(attention.words_needed(length), NAN);
  attention.run(joint.view(), length, context.view(), precision, scratch.data());
  require_close(unpacked(context, precision), reference::attention(plain, heads, {&length, 1}),
                precision, "attention matches");
}

void check_layer(Precision precision) {
  // A batch of very many tokens goes through the products in pieces. It is narrow, to be quick.
  const bool is_large = one_in(16);
  const std::size_t width = is_large ? 16 : 16 * between(1, 5);
  const std::size_t heads = std::gcd(width, between(1, 20)), size = width / heads;
  // The larger sizes lie around the point where the feed-forward part takes a second slice.
  const std::size_t inner = !is_large && one_in(4) ? between(760, 790) : between(1, 70);
  const RandomWeights joint(3 * width, width), out(width, width);
  const RandomWeights expand(inner, width), contract(width, inner);
  const Norm first = random_norm(width), second = random_norm(width);
  const Shape shape{width, heads, precision, any_activation(), one_in(2)};
  const Layer layer(shape, joint, out, first, expand, contract, second);
  Model model{std::nullopt, {&layer, &layer}, std::nullopt, nullptr};
  if (!shape.norm_first || one_in(2)) model.input_norm = random_norm(width);
  if (one_in(2)) model.final_norm = random_norm(width);

  // The second batch meets what the first left in the thread's memory.
  for (int batch = 0; batch < 2; ++batch) {
    std::vector<std::size_t> lengths(is_large && !batch ? 110 : between(1, 3));
    for (std::size_t& length : lengths) length = between(1, !is_large && one_in(8) ? 70 : 9);
    const Matrix rotations = random_matrix(std::ranges::max(lengths), size);
    model.rotations = size % 2 == 0 && one_in(2) ? rotations.values.data() : nullptr;
    const auto attend = [&](const Matrix& input) {
      Matrix parts = linear(input, joint);
      if (model.rotations) parts = rotated(parts, rotations, lengths);
      return linear(attention(parts, heads, lengths), out);
    };
    const auto feed_forward = [&](const Matrix& input) {
      return linear(activated(linear(input, expand), shape.activation), contract);
    };
    const auto step = [&](const Matrix& input, const auto& part, const Norm& norm) {
      return shape.norm_first ? sum(input, part(normalized(input, norm)))
                              : normalized(sum(input, part(input)), norm);
    };
    Matrix hidden = random_matrix(std::reduce(lengths.begin(), lengths.end()), width);
    Matrix expected = model.input_norm ? normalized(hidden, *model.input_norm) : hidden;
    for (std::size_t n = 0; n < model.layers.size(); ++n) {
      expected = step(step(expected, attend, first), feed_forward, second);
    }
    if (model.final_norm) expected = normalized(expected, *model.final_norm);
    encode(model, hidden.values.data(), lengths);
    require_close(hidden, expected, precision, "the layers match");
  }
}

void check_kernels() {
  const Precision precision = kHasBfloat16 && one_in(2) ? kBfloat16 : kFloat32;
  check_linear(precision);
  check_attention(precision);
  check_layer(precision);
}

}  // namespace
}  // namespace seqassets::encoder

// A thread's workspace never shrinks, so only a new thread gets one of the exact size.
void seqassets::fuzz::run_case() { std::thread(encoder::check_kernels).join(); }
