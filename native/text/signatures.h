// What `near_dedupe` makes of each row, so that it seldom has to compare two rows' words.
//
// Rows that agree in a *band*, which is a hash of several MinHashes, may be alike. A *sketch* is
// the row's count of shingles and a bitmap with a bit set for each. Two sketches prove most unlike
// rows to be unlike, and never rows that are alike.
#pragma once

#include <optional>

#include "column.h"
#include "hashing.h"

namespace seqassets::text {

// The band of a row without words. It matches nothing.
constexpr Hash kNoBand = 0;

class Sketch {
 public:
  Sketch(std::size_t shingle_count, std::string_view bitmap)
      : shingle_count_(shingle_count), bitmap_(bitmap) {}

  // Repeated shingles count each time.
  std::size_t shingle_count() const { return shingle_count_; }

  // A guess at the rows' Jaccard similarity, or nothing if it is surely below the threshold.
  std::optional<double> similarity(const Sketch& other, double threshold) const;

 private:
  std::size_t shingle_count_;
  std::string_view bitmap_;
};

// The sketches of many rows, end to end.
class Sketches {
 public:
  void add(const Hashes& shingles);
  Sketch operator[](std::size_t row) const;

 private:
  std::vector<std::uint64_t> words_;
  std::vector<std::size_t> starts_{0};
};

// The first band of every row, then the second, and so on. A band has `band_size` MinHashes, and
// there are as many bands as those fill. The rows' sketches are added to `sketches`, if given.
Hashes sign(const Column& rows, std::size_t ngram, std::size_t band_size,
            Sketches* sketches = nullptr);

}  // namespace seqassets::text
