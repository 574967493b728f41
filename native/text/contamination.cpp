#include "contamination.h"

#include <numeric>

#include "words.h"

namespace seqassets::text {

BenchmarkIndex::BenchmarkIndex(const Column& items, std::size_t ngram) : ngram_(ngram) {
  if (items.size() > UINT32_MAX) throw std::length_error("there are too many items to index");
  Hashes hashes;
  for (std::uint32_t item = 0; item < items.size(); ++item) {
    hash_words(items[item], hashes);
    word_counts_.push_back(static_cast<std::uint32_t>(hashes.size()));
    join_ngrams(hashes, ngram);
    short_items_ += hashes.empty();
    for (std::uint32_t word = 0; word < hashes.size(); ++word) {
      entries_.push_back({hashes[word], item, word});
    }
  }
  std::ranges::sort(entries_);
  filter_.resize(std::bit_ceil(16 * entries_.size()));
  const std::size_t bucket_count = std::bit_ceil(entries_.size() / 4 + 2);
  bucket_shift_ = 64 - std::countr_zero(bucket_count);
  buckets_.resize(bucket_count + 1);
  for (const Entry& entry : entries_) {
    filter_[filter_bit(entry.ngram)] = true;
    ++buckets_[(entry.ngram >> bucket_shift_) + 1];
  }
  std::partial_sum(buckets_.begin(), buckets_.end(), buckets_.begin());
}

std::vector<Overlap> BenchmarkIndex::overlaps(const Column& rows) const {
  std::vector<Overlap> found;
  Hashes ngrams;
  HashSet seen;
  std::vector<Place> places;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    hash_words(rows[row], ngrams);
    join_ngrams(ngrams, ngram_);
    std::erase_if(ngrams, [&](Hash ngram) { return !filter_[filter_bit(ngram)]; });
    seen.reset(ngrams.size());
    places.clear();
    for (const Hash ngram : ngrams) {
      if (!seen.insert(ngram)) continue;
      const std::size_t bucket = ngram >> bucket_shift_;
      for (std::size_t n = buckets_[bucket]; n < buckets_[bucket + 1]; ++n) {
        if (entries_[n].ngram == ngram) places.emplace_back(entries_[n].item, entries_[n].word);
      }
    }
    std::ranges::sort(places);
    found.push_back(best_covered(places));
  }
  return found;
}

Overlap BenchmarkIndex::best_covered(std::span<const Place> sorted) const {
  Overlap best;
  std::size_t covered = 0;
  for (std::size_t n = 0; n < sorted.size(); ++n) {
    const auto [item, word] = sorted[n];
    if (n + 1 < sorted.size() && sorted[n + 1].first == item) {
      // The words that this n-gram shares with the next are counted there.
      covered += std::min<std::size_t>(ngram_, sorted[n + 1].second - word);
      continue;
    }
    const double coverage = static_cast<double>(covered + ngram_) / word_counts_[item];
    if (coverage > best.coverage) best = {item, coverage};
    covered = 0;
  }
  return best;
}

}  // namespace seqassets::text
