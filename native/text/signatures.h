// What `near_dedupe` keeps of each row, so that it seldom has to read the row again.
//
// Rows that agree in a *band*, which is a hash of several MinHashes, may be alike. A *sketch* is
// the row's count of shingles and a bitmap with a bit set for each. Two sketches prove most unlike
// rows to be unlike, and never rows that are alike.
#pragma once

#include <optional>
#include <string>

#include "column.h"
#include "hashing.h"

namespace seqassets::text {

// The band of a row without words. It matches nothing.
constexpr Hash kNoBand = 0;

struct Signatures {
  Hashes bands;  // The first band of every row, then the second, and so on.
  std::string sketches;
  std::vector<std::int64_t> sketch_offsets{0};
};

// A band has `band_size` MinHashes, and there are as many bands as those fill.
Signatures sign(const Column& rows, std::size_t ngram, std::size_t band_size);

class Sketch {
 public:
  explicit Sketch(std::string_view bytes);

  // Repeated shingles count each time.
  std::size_t shingle_count() const { return shingle_count_; }

  // A guess at the rows' Jaccard similarity, or nothing if it is surely below the threshold.
  std::optional<double> similarity(const Sketch& other, double threshold) const;

 private:
  std::size_t shingle_count_;
  std::string_view bitmap_;
};

}  // namespace seqassets::text
