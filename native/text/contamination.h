// Finding the item of a benchmark that a row holds the most of.
#pragma once

#include <set>
#include <unordered_map>

#include "column.h"
#include "hashing.h"

namespace seqassets::text {

struct Overlap {
  std::int64_t item = -1;  // The first of those with the greatest coverage, or -1 for none.
  double coverage = 0;     // The share of its own words that lie in an n-gram of the row.
};

// An item's *own* words are those that lie in no n-gram which many items share, such as those of an
// instruction. Copies of an item count as one. A row matches an item in one of four ways:
//
// - Its n-grams cover some own words: at least as many as an n-gram has, or else all of them.
// - It is shorter than an n-gram, and is a part of the item that has all the own words.
// - The item has no own words, as in a benchmark made from a template, and the row holds all of it.
// - The item is shorter than an n-gram, and the row holds all of it. See `is_telling`.
class BenchmarkIndex {
 public:
  BenchmarkIndex(const Column& items, std::size_t ngram);

  // Whether no item has a word.
  bool is_empty() const { return words_before_.back() == 0; }

  std::vector<Overlap> overlaps(const Column& rows) const;

 private:
  // One n-gram of one item, and the word at which it starts, counted through all items.
  struct Entry {
    Hash ngram;
    std::uint32_t item, word;
    auto operator<=>(const Entry&) const = default;
  };
  using Place = std::pair<std::uint32_t, std::uint32_t>;

  // An item that is shorter than an n-gram, or has no own words.
  struct WholeItem {
    std::uint32_t item;
    // How many items hold it. If many do it is their instruction, and matches only an equal row.
    std::size_t holders = 0;
  };

  Hashes read_items(const Column& items);
  void remove_shared_ngrams();
  void index_few_own_words(const Hashes& words);
  void index_ngrams();

  std::size_t filter_bit(Hash ngram) const { return ngram & (filter_.size() - 1); }
  std::size_t own_words(std::size_t start, std::size_t stop) const {
    return own_before_[stop] - own_before_[start];
  }
  Overlap best_covered(std::span<const Place> sorted) const;
  Overlap or_whole_item(Overlap best, std::span<const Hash> words) const;
  bool is_telling(std::size_t item_words, std::size_t row_words) const;
  // The keys of those of `whole_items_` that the words hold, and their lengths.
  std::set<std::pair<Hash, std::size_t>> whole_items_in(std::span<const Hash> words) const;

  std::size_t ngram_;
  std::size_t opening_;   // How many words a whole item is looked up by. None has fewer.
  std::size_t many_ = 0;  // An n-gram is shared if at least so many items have it.
  std::vector<std::uint32_t> words_before_{0};  // By item.
  std::vector<std::uint32_t> own_before_;       // By word.

  std::vector<Entry> entries_;
  // Small enough for the processor's cache, and it rules out nearly every n-gram of a clean row.
  std::vector<bool> filter_;
  // Where the entries start whose hashes have these top bits.
  std::vector<std::size_t> buckets_;
  int bucket_shift_ = 0;

  // These two are by the hash of all the words.
  std::unordered_map<Hash, std::uint32_t> short_rows_;
  std::unordered_map<Hash, WholeItem> whole_items_;
  // The lengths of the whole items that have an opening.
  std::unordered_map<Hash, std::set<std::size_t>> whole_lengths_;
};

}  // namespace seqassets::text
