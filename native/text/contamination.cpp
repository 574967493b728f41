#include "contamination.h"

#include <numeric>

#include "words.h"

namespace seqassets::text {
namespace {

// An n-gram is shared if one item in twenty has it, but at least 3 and at most 11, or if all do.
// So a few variants of one question still count, and no n-gram leads to more than ten items.
std::size_t many_of(std::size_t items) {
  return items == 2 ? 2 : std::clamp<std::size_t>((items + 19) / 20, 3, 11);
}

// A text may hold a run of few words by chance. From `kTellingWords` on, that is unlikely.
constexpr std::size_t kOpeningWords = 3;
constexpr std::size_t kTellingWords = 5;

// The hash of any run of some words in a few steps. It is the one that `join_ngrams` gives.
class RunHashes {
 public:
  explicit RunHashes(std::span<const Hash> words) {
    for (const Hash word : words) {
      numbers_.push_back(numbers_.back() * kGoldenRatio + word);
      places_.push_back(places_.back() * kGoldenRatio);
    }
  }

  Hash of(std::size_t start, std::size_t length) const {
    return mix(numbers_[start + length] - numbers_[start] * places_[length]);
  }

 private:
  Hashes numbers_{0}, places_{1};
};

Hash hash_run(std::span<const Hash> words) {
  Hash number = 0;
  for (const Hash word : words) number = number * kGoldenRatio + word;
  return mix(number);
}

}  // namespace

BenchmarkIndex::BenchmarkIndex(const Column& items, std::size_t ngram)
    : ngram_(ngram), opening_(std::min(ngram, kOpeningWords)) {
  const Hashes words = read_items(items);
  remove_shared_ngrams();
  index_few_own_words(words);
  index_ngrams();
  for (std::size_t item = 0; !whole_items_.empty() && item + 1 < words_before_.size(); ++item) {
    const auto own = std::span(words).first(words_before_[item + 1]).subspan(words_before_[item]);
    for (const auto& [key, length] : whole_items_in(own)) ++whole_items_.at(key).holders;
  }
}

// Lists the n-grams of the items, and gives their words end to end. A copy of an item gets none.
Hashes BenchmarkIndex::read_items(const Column& items) {
  Hashes all_words, hashes;
  HashSet seen;
  seen.reset(items.size());
  std::size_t distinct = 0;
  for (std::uint32_t item = 0; item < items.size(); ++item) {
    hash_words(items[item], hashes);
    if (!seen.insert(hash_run(hashes))) hashes.clear();
    distinct += !hashes.empty();
    all_words.insert(all_words.end(), hashes.begin(), hashes.end());
    if (std::max(all_words.size(), items.size()) >= UINT32_MAX) {
      throw std::length_error("the benchmark is too large to index");
    }
    join_ngrams(hashes, ngram_);
    for (std::uint32_t word = 0; word < hashes.size(); ++word) {
      entries_.push_back({hashes[word], item, words_before_.back() + word});
    }
    words_before_.push_back(static_cast<std::uint32_t>(all_words.size()));
  }
  many_ = many_of(distinct);
  std::ranges::sort(entries_);
  return all_words;
}

void BenchmarkIndex::remove_shared_ngrams() {
  std::vector<bool> starts_shared(words_before_.back());
  for (std::size_t first = 0, stop = 0; first < entries_.size(); first = stop) {
    std::size_t holders = 0;
    for (; stop < entries_.size() && entries_[stop].ngram == entries_[first].ngram; ++stop) {
      holders += stop == first || entries_[stop].item != entries_[stop - 1].item;
    }
    for (std::size_t n = first; n < stop; ++n) starts_shared[entries_[n].word] = holders >= many_;
  }
  own_before_.assign(starts_shared.size() + 1, 0);
  for (std::size_t word = 0, shared_until = 0; word < starts_shared.size(); ++word) {
    if (starts_shared[word]) shared_until = word + ngram_;
    own_before_[word + 1] = own_before_[word] + (word >= shared_until);
  }
  std::erase_if(entries_, [&](Entry entry) { return !own_words(entry.word, entry.word + ngram_); });
}

// Fills `short_rows_` and `whole_items_`, for the items that n-grams alone would not find.
void BenchmarkIndex::index_few_own_words(const Hashes& words) {
  const auto words_of = [&](std::size_t item) {
    return std::span(words).first(words_before_[item + 1]).subspan(words_before_[item]);
  };
  for (std::uint32_t item = 0; item + 1 < words_before_.size(); ++item) {
    const std::size_t first = words_before_[item], last = words_before_[item + 1];
    const std::size_t own = own_words(first, last);
    if (first == last || own >= ngram_) continue;
    if (own == 0 || (own == last - first && own >= opening_)) {
      whole_items_.insert({hash_run(words_of(item)), {item}});
      whole_lengths_[hash_run(words_of(item).first(opening_))].insert(last - first);
      continue;
    }
    for (std::size_t start = first; !own_words(first, start); ++start) {
      for (std::size_t stop = std::min(start + ngram_ - 1, last); own_words(start, stop) == own;
           --stop) {
        short_rows_.emplace(hash_run(std::span(words).first(stop).subspan(start)), item);
      }
    }
  }
}

void BenchmarkIndex::index_ngrams() {
  filter_.resize(std::bit_ceil(16 * (entries_.size() + whole_lengths_.size())));
  for (const auto& [opening, lengths] : whole_lengths_) filter_[filter_bit(opening)] = true;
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
  Hashes words, ngrams;
  HashSet seen;
  std::vector<Place> places;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    hash_words(rows[row], words);
    if (words.size() < ngram_) {
      const auto same = short_rows_.find(hash_run(words));
      const Overlap part = same == short_rows_.end() ? Overlap{} : Overlap{same->second, 1};
      found.push_back(or_whole_item(part, words));
      continue;
    }
    join_ngrams(ngrams = words, ngram_);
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
    found.push_back(or_whole_item(best_covered(places), words));
  }
  return found;
}

// The better of `best` and the first of `whole_items_` that a row matches.
Overlap BenchmarkIndex::or_whole_item(Overlap best, std::span<const Hash> words) const {
  if (whole_items_.empty()) return best;
  for (const auto& [key, length] : whole_items_in(words)) {
    const auto [item, holders] = whole_items_.at(key);
    const bool is_match =
        length == words.size() || (holders < many_ && is_telling(length, words.size()));
    if (is_match && (best.coverage < 1 || item < best.item)) best = {item, 1};
  }
  return best;
}

// Whether holding an item is no chance: it has enough words, or makes up half of the row.
bool BenchmarkIndex::is_telling(std::size_t item_words, std::size_t row_words) const {
  return item_words >= std::min(ngram_, kTellingWords) || 2 * item_words >= row_words;
}

Overlap BenchmarkIndex::best_covered(std::span<const Place> sorted) const {
  Overlap best;
  std::size_t covered = 0;
  for (std::size_t n = 0; n < sorted.size(); ++n) {
    const auto [item, word] = sorted[n];
    if (n + 1 < sorted.size() && sorted[n + 1].first == item) {
      // The words that this n-gram shares with the next are counted there.
      covered += own_words(word, std::min<std::size_t>(word + ngram_, sorted[n + 1].second));
      continue;
    }
    covered += own_words(word, word + ngram_);
    const std::size_t own = own_words(words_before_[item], words_before_[item + 1]);
    const double coverage = static_cast<double>(covered) / static_cast<double>(own);
    // An n-gram across the end of an instruction proves no more than the few own words in it.
    if (covered >= std::min(ngram_, own) && coverage > best.coverage) best = {item, coverage};
    covered = 0;
  }
  return best;
}

std::set<std::pair<Hash, std::size_t>> BenchmarkIndex::whole_items_in(
    std::span<const Hash> words) const {
  std::set<std::pair<Hash, std::size_t>> found;
  const RunHashes runs(words);
  for (std::size_t start = 0; start + opening_ <= words.size(); ++start) {
    const Hash opening = runs.of(start, opening_);
    if (!filter_[filter_bit(opening)]) continue;
    const auto lengths = whole_lengths_.find(opening);
    if (lengths == whole_lengths_.end()) continue;
    for (const std::size_t length : lengths->second) {
      if (start + length > words.size()) break;
      const Hash key = runs.of(start, length);
      if (whole_items_.contains(key)) found.emplace(key, length);
    }
  }
  return found;
}

}  // namespace seqassets::text
