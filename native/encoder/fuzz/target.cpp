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
  linear.write_gelu(input.view(), rows, next.view());
  require_close(unpacked(next, precision), reference::gelu(expected), precision, "GELU is applied");
}

void check_attention(Precision precision) {
  // Rows of bfloat16 are whole words, so their width is even.
  const std::size_t heads = precision == kFloat32 ? between(1, 3) : 2;
  const std::size_t width = heads * between(1, 70), length = between(1, one_in(4) ? 140 : 20);
  const Matrix plain = random_matrix(length, 3 * width, 2);
  Matrix joint = resized(plain, round_up(length, kTileRows), 3 * width);
  Matrix context(length, words_for(width, precision));
  const Attention attention(width, heads);
  // Scratch memory holds whatever was left there, which must not reach the result.
  std::vector<float> scratch(attention.words_needed(length), NAN);
  attention.run(joint.view(), length, context.view(), precision, scratch.data());
  require_close(unpacked(context, precision), reference::attention(plain, heads, {&length, 1}),
                precision, "attention matches");
}

void check_layer(Precision precision) {
  const std::size_t width = 16 * between(1, 5), heads = std::gcd(width, between(1, 20));
  // The larger sizes lie around the point where the feed-forward part takes a second slice.
  const std::size_t inner = one_in(4) ? between(760, 790) : between(1, 70);
  const RandomWeights joint(3 * width, width), out(width, width);
  const RandomWeights expand(inner, width), contract(width, inner);
  const Norm first = random_norm(width), second = random_norm(width), third = random_norm(width);
  const Layer layer({width, heads, precision}, joint, out, second, expand, contract, third);
  const Layer* const layers[] = {&layer, &layer};

  // The second batch meets what the first left in the thread's memory.
  for (int batch = 0; batch < 2; ++batch) {
    std::vector<std::size_t> lengths(between(1, 3));
    for (std::size_t& length : lengths) length = between(1, one_in(8) ? 70 : 9);
    Matrix hidden = random_matrix(std::reduce(lengths.begin(), lengths.end()), width);
    Matrix expected = normalized(hidden, first);
    for (std::size_t n = 0; n < std::size(layers); ++n) {
      const Matrix context = attention(linear(expected, joint), heads, lengths);
      expected = normalized(sum(expected, linear(context, out)), second);
      expected = normalized(sum(expected, linear(gelu(linear(expected, expand)), contract)), third);
    }
    encode(first, layers, hidden.values.data(), lengths);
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
