// Finding the item of a benchmark that a row holds the most of.
#pragma once

#include "column.h"
#include "hashing.h"

namespace seqassets::text {

struct Overlap {
  std::int64_t item = -1;  // The first of those with the greatest coverage, or -1 for none.
  double coverage = 0;     // The share of its words that lie in an n-gram which the row has too.
};

class BenchmarkIndex {
 public:
  BenchmarkIndex(const Column& items, std::size_t ngram);

  // How many items have fewer words than an n-gram, and so can never be found.
  std::size_t short_items() const { return short_items_; }

  std::vector<Overlap> overlaps(const Column& rows) const;

 private:
  // One n-gram of one item, and the word at which it starts.
  struct Entry {
    Hash ngram;
    std::uint32_t item, word;
    auto operator<=>(const Entry&) const = default;
  };
  using Place = std::pair<std::uint32_t, std::uint32_t>;

  std::size_t filter_bit(Hash ngram) const { return ngram & (filter_.size() - 1); }
  Overlap best_covered(std::span<const Place> sorted) const;

  std::size_t ngram_, short_items_ = 0;
  std::vector<std::uint32_t> word_counts_;
  std::vector<Entry> entries_;
  // Small enough for the processor's cache, and it rules out nearly every n-gram of a clean row.
  std::vector<bool> filter_;
  // Where the entries start whose hashes have these top bits.
  std::vector<std::size_t> buckets_;
  int bucket_shift_ = 0;
};

}  // namespace seqassets::text
