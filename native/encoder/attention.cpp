// A panel of queries lies across the lanes of the vectors, and the keys pass it a block at a time.
// The softmax therefore needs no sum across lanes, a head of any size fills the vectors, and what
// is read again and again stays in the first-level cache, however long the row is.
#include "attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tile.h"

namespace seqassets::encoder {
namespace {

using enum Precision;

constexpr std::size_t kBlockKeys = 16 * kTileRows;
// Heads of 16 and 64 features leave this many after their whole tiles.
constexpr std::size_t kLastTileRows = 4;
// Attention is so little of a shorter row's work that bfloat16 would only cost accuracy.
constexpr std::size_t kShortestInBfloat16 = 128;

// One head's operands, laid out in scratch memory. The last three are panels, with a query a lane.
struct Head {
  Head(std::size_t head_size, std::size_t tokens, float* scratch)
      : size(head_size), length(tokens) {
    const auto take = [&](std::size_t rows, std::size_t stride) {
      return Rows{std::exchange(scratch, scratch + rows * stride), stride};
    };
    const std::size_t padded = round_up(size, kLanes);
    keys = take(length + kTileRows, padded);
    values = take(length + 1, padded);
    query_rows = take(kPanelWidth, padded);
    queries = take(padded, kPanelWidth);
    scores = take(kBlockKeys, kPanelWidth);
    context = take(padded + kTileRows, kPanelWidth);
  }

  static std::size_t words_needed(std::size_t size, std::size_t length) {
    return round_up(size, kLanes) * (2 * length + kTileRows + 1 + 3 * kPanelWidth) +
           (kBlockKeys + kTileRows) * kPanelWidth;
  }

  // The words of a query or a key that a product goes through.
  std::size_t depth(Precision precision) const {
    return round_up(words_for(round_up(size, 2), precision), kStepsARound);
  }

  std::size_t size, length;
  Rows keys, values, query_rows, queries, scores, context;
};

// Some features of one token. The next head's are asked for, since they have left the cache.
Vector load_features(const float* head, std::size_t first, std::size_t size) {
  prefetch(head + size + first);
  return load_first(head + first, size - first);
}

template <Precision precision>
void lay_out_keys_and_values(Rows keys, Rows values, const Head& head) {
  // The last key fills its tile, where it cannot raise the highest score.
  for (std::size_t token = 0; token < round_up(head.length, kTileRows); ++token) {
    const float* key = keys[std::min(token, head.length - 1)];
    for (std::size_t k = 0; k < head.size; k += kLanes) {
      store_input<precision>(head.keys[token], k, load_features(key, k, head.size));
    }
  }
  for (std::size_t k = 0; k < head.size; k += kLanes) {
    store_down<precision>(head.values.from(0, k), head.length, [&](std::size_t token) {
      return load_features(values[token], k, head.size);
    });
  }
}

// The scale makes each score a power of two in the softmax.
template <Precision precision>
void lay_out_queries(Rows queries, std::size_t count, const Head& head) {
  const Vector scale = all(kLog2E / std::sqrt(static_cast<float>(head.size)));
  for (std::size_t token = 0; token < count; ++token) {
    for (std::size_t k = 0; k < head.size; k += kLanes) {
      const Vector scaled = load_features(queries[token], k, head.size) * scale;
      store_input<precision>(head.query_rows[token], k, scaled);
    }
  }
  lay_out_columns(head.query_rows, count, head.depth(precision), head.queries.first);
}

// Sum the values under the softmax's numerators into `head.context`, and the numerators into
// `totals`. They are relative to the highest score so far, so both shrink when that rises.
template <Precision precision, std::size_t vectors = kPanelVectors>
void attend(const Head& head, std::size_t queries, Vector* totals) {
  if constexpr (vectors > 1) {
    if (queries <= (vectors - 1) * kLanes) {
      return attend<precision, vectors - 1>(head, queries, totals);
    }
  }
  const Rows scores = head.scores, context = head.context;
  const auto fetch_nothing = [](std::size_t) {};
  Vector highest[vectors], shrink[vectors];
  std::fill_n(highest, vectors, all(std::numeric_limits<float>::lowest()));
  std::fill_n(totals, vectors, all(0));
  for (std::size_t first = 0; first < head.length; first += kBlockKeys) {
    const std::size_t count = std::min(kBlockKeys, head.length - first);
    std::copy_n(highest, vectors, shrink);
    for (std::size_t key = 0; key < count; key += kTileRows) {
      float* const tile = scores[key];
      multiply_tile<precision, vectors, kStepsARound>(
          head.keys.from(first + key), head.queries.first, head.depth(precision),
          [&](std::size_t row, std::size_t column, Vector sums) {
            store(tile + row * kPanelWidth + column, sums);
            highest[column / kLanes] = larger(highest[column / kLanes], sums);
          },
          fetch_nothing);
    }
    for (std::size_t v = 0; v < vectors; ++v) {
      const Rows column = scores.from(0, v * kLanes);
      const Vector peak = highest[v];
      Vector total = all(0);
      store_down<precision>(column, count, [&](std::size_t key) {
        const Vector numerators = power_of_two(load(column[key]) - peak);
        total += numerators;
        return numerators;
      });
      shrink[v] = power_of_two(shrink[v] - peak);
      totals[v] = times_plus(totals[v], shrink[v], total);
    }
    const auto add_values = [&]<std::size_t rows>(std::size_t feature) {
      float* const tile = context[feature];
      multiply_tile<precision, vectors, 1, rows>(
          Columns{head.values.from(words_for(first, precision), feature)}, scores.first,
          words_for(precision == kFloat32 ? count : count + 1, precision),
          [&](std::size_t row, std::size_t column, Vector sums) {
            float* const sum = tile + row * kPanelWidth + column;
            store(sum, first ? times_plus(load(sum), shrink[column / kLanes], sums) : sums);
          },
          fetch_nothing);
    };
    std::size_t feature = 0;
    for (; feature + kLastTileRows < head.size; feature += kTileRows) {
      add_values.template operator()<kTileRows>(feature);
    }
    if (feature < head.size) add_values.template operator()<kLastTileRows>(feature);
  }
}

// Divide by the softmax's denominators, and turn the panel back into a row for each query.
template <Precision stored>
void write_context(const Head& head, std::size_t queries, const Vector* totals, Rows context,
                   std::size_t column) {
  for (std::size_t first = 0; first < queries; first += kLanes) {
    const Vector share = all(1) / totals[first / kLanes];
    for (std::size_t k = 0; k < head.size; k += kLanes) {
      Vector square[kLanes];
#pragma GCC unroll 16
      for (std::size_t n = 0; n < kLanes; ++n)
        square[n] = load(head.context[k + n] + first) * share;
      transpose(square);
#pragma GCC unroll 16
      for (std::size_t n = 0; n < kLanes; ++n) {
        if (first + n >= queries) continue;
        store_input<stored>(context[first + n], column + k, square[n], head.size - k);
      }
    }
  }
}

}  // namespace

std::size_t Attention::words_needed(std::size_t length) const {
  return Head::words_needed(head_size_, length);
}

void Attention::rotate(Rows joint, std::size_t length, const float* rotations) const {
  const std::size_t half = head_size_ / 2;
  for (std::size_t token = 0; token < length; ++token, rotations += head_size_) {
    for (std::size_t k = 0; k < half; k += kLanes) {
      const std::size_t count = half - k;
      const Vector cosine = load_first(rotations + k, count);
      const Vector sine = load_first(rotations + half + k, count);
      for (std::size_t head = 0; head < 2 * width_; head += head_size_) {
        float *front = joint[token] + head + k, *back = front + half;
        const Vector x = load_first(front, count), y = load_first(back, count);
        store_input<kFloat32>(front, 0, minus_times(x * cosine, y, sine), count);
        store_input<kFloat32>(back, 0, times_plus(x, sine, y * cosine), count);
      }
    }
  }
}

void Attention::run(Rows joint, std::size_t length, Rows context, Precision precision,
                    float* scratch) const {
  const Head head(head_size_, length, scratch);
  in_precision(length < kShortestInBfloat16 ? kFloat32 : precision, [&]<Precision computed>() {
    for (std::size_t column = 0; column < width_; column += head_size_) {
      lay_out_keys_and_values<computed>(joint.from(0, width_ + column),
                                        joint.from(0, 2 * width_ + column), head);
      for (std::size_t first = 0; first < length; first += kPanelWidth) {
        const std::size_t queries = std::min(kPanelWidth, length - first);
        Vector totals[kPanelVectors];
        lay_out_queries<computed>(joint.from(first, column), queries, head);
        attend<computed>(head, queries, totals);
        in_precision(precision, [&]<Precision stored>() {
          write_context<stored>(head, queries, totals, context.from(first), column);
        });
      }
    }
  });
}

}  // namespace seqassets::encoder
