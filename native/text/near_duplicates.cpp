#include "near_duplicates.h"

#include <limits>
#include <utility>

#include "words.h"

namespace seqassets::text {
namespace {

// These two bound the work for one row, however many rows share its bands: how many links are
// followed, and how many of the rows that sketches cannot rule out are compared exactly.
constexpr std::size_t kMostLinks = 256;
constexpr std::size_t kMostVerified = 8;
// A pair that is missed between two clusters can leak across a split, so that search goes further:
// it has several rounds of links, and each may verify more rows that turn out to be unlike.
constexpr std::size_t kClusterRounds = 8;
constexpr std::size_t kMostUnlike = 32;

constexpr std::size_t kCacheBytes = 32 << 20;
constexpr std::size_t kBytesPerCacheEntry = 80;

}  // namespace

NearDuplicateFinder::NearDuplicateFinder(const Column& rows, std::size_t ngram,
                                         std::size_t band_size, double threshold)
    : rows_(rows), ngram_(ngram), threshold_(threshold) {
  if (rows.size() >= std::numeric_limits<std::uint32_t>::max()) {
    throw std::length_error("at most 4,294,967,294 rows can be compared");
  }
  const Hashes bands = sign(rows, ngram, band_size, &sketches_);
  band_count_ = bands.size() / std::max<std::size_t>(rows.size(), 1);
  links_.resize(bands.size());
  for (std::size_t band = 0; band < band_count_; ++band) {
    link_band(band, std::span(bands).subspan(band * rows.size(), rows.size()));
  }
}

// Fills in the first `previous` of each row.
void NearDuplicateFinder::link_band(std::size_t band, std::span<const Hash> values) {
  HashSet seen;
  seen.reset(values.size());
  std::vector<std::uint32_t> last(seen.slot_count());
  for (std::uint32_t row = 0; row < values.size(); ++row) {
    if (values[row] == kNoBand) continue;
    const std::size_t slot = seen.slot_of(values[row]);
    seen.insert_at(slot, values[row]);
    link(band, row).previous = std::exchange(last[slot], row + 1);
  }
}

Match NearDuplicateFinder::judge_next() {
  const std::size_t row = start_row();
  start_chains(row, 1);
  propose();
  rank_by_sketch(row, kMostVerified);
  for (std::size_t n = 0; n < std::min(candidates_.size(), kMostVerified); ++n) {
    const double similarity = exact_similarity(row, candidates_[n].row);
    if (similarity < threshold_) continue;
    is_kept_[row] = false;
    return {candidates_[n].row, similarity};
  }
  return {std::nullopt, 0, !chains_.empty() || candidates_.size() > kMostVerified};
}

void NearDuplicateFinder::keep_next() { start_row(); }

Match NearDuplicateFinder::nearest_next() {
  const std::size_t row = start_row();
  is_kept_[row] = false;
  start_chains(row, kClusterRounds);
  for (std::size_t round = 0; round < kClusterRounds; ++round) propose();
  rank_by_sketch(row, kMostVerified);
  Match best;
  for (std::size_t n = 0; n < std::min(candidates_.size(), kMostVerified); ++n) {
    const double similarity = exact_similarity(row, candidates_[n].row);
    if (similarity > best.similarity) best = {candidates_[n].row, similarity};
  }
  return best;
}

bool NearDuplicateFinder::join_next() {
  const std::size_t row = start_row();
  parents_.push_back(static_cast<std::uint32_t>(row));
  const auto is_joined = [&](std::size_t other) {
    return first_of_cluster(other) == first_of_cluster(row);
  };
  bool is_whole = true;
  start_chains(row, kClusterRounds);
  for (std::size_t round = 0; round < kClusterRounds && !chains_.empty(); ++round) {
    propose();
    std::erase_if(proposed_, is_joined);
    rank_by_sketch(row, proposed_.size());
    proposed_.clear();
    std::size_t unlike = 0;
    for (const Candidate& candidate : candidates_) {
      if (is_joined(candidate.row)) continue;
      const double similarity = exact_similarity(row, candidate.row);
      if (similarity >= threshold_) {
        const std::uint32_t own = first_of_cluster(row), other = first_of_cluster(candidate.row);
        parents_[std::max(own, other)] = std::min(own, other);
      } else if (++unlike == kMostUnlike) {
        is_whole = false;
        break;
      }
      // Whatever is like a copy is like its original, so later rows need not look at the copy.
      if (similarity == 1) {
        is_kept_[row] = false;
        return true;
      }
    }
  }
  return is_whole && chains_.empty();
}

std::uint32_t NearDuplicateFinder::first_of_cluster(std::size_t row) {
  while (parents_.at(row) != row) row = parents_[row] = parents_[parents_[row]];
  return parents_[row];
}

// Gives the number of the next row, which counts as kept. Afterwards its links lead only to kept
// rows, so a million copies form no long chain.
std::size_t NearDuplicateFinder::start_row() {
  const std::size_t row = is_kept_.size();
  if (row == rows_.size()) throw std::out_of_range("every row has been judged");
  is_kept_.push_back(true);
  own_count_.reset();
  const auto length = [&](std::uint32_t linked) { return sketch(linked - 1).shingle_count(); };
  for (std::size_t band = 0; band < band_count_; ++band) {
    Link& own = link(band, row);
    if (!own.previous) continue;
    const Link earlier = link(band, own.previous - 1);
    if (!is_kept_[own.previous - 1]) {
      own = earlier;
    } else {
      const bool is_shorter = !earlier.shortest || length(own.previous) < length(earlier.shortest);
      own.shortest = is_shorter ? own.previous : earlier.shortest;
    }
  }
  return row;
}

// A chain runs back through the kept rows that share one band with this row.
void NearDuplicateFinder::start_chains(std::size_t row, std::size_t rounds) {
  proposed_.clear();
  chains_.clear();
  for (std::size_t band = 0; band < band_count_; ++band) {
    if (const auto previous = link(band, row).previous) chains_.emplace_back(band, previous);
  }
  if (chains_.empty()) return;
  seen_rows_.reset(rounds * (kMostLinks + band_count_) + band_count_);
  for (const auto& [band, linked] : chains_) {
    const std::uint32_t shortest = link(band, row).shortest;
    if (seen_rows_.insert(mix(shortest))) proposed_.push_back(shortest - 1);
  }
}

// Follows the chains for one round, and adds the rows that are new to `proposed_`.
void NearDuplicateFinder::propose() {
  // The bands take turns, so a crowded one cannot hide what a rare one proposes.
  for (std::size_t followed = 0; !chains_.empty() && followed < kMostLinks;) {
    for (auto& [band, linked] : chains_) {
      if (seen_rows_.insert(mix(linked))) proposed_.push_back(linked - 1);
      linked = link(band, linked - 1).previous;
    }
    followed += chains_.size();
    std::erase_if(chains_, [](const auto& chain) { return chain.second == 0; });
  }
}

// Lists the proposed rows that may be like this one. The `most` likeliest come first, in order.
void NearDuplicateFinder::rank_by_sketch(std::size_t row, std::size_t most) {
  candidates_.clear();
  if (proposed_.empty()) return;
  const Sketch own = sketch(row);
  for (const std::size_t other : proposed_) {
    if (const auto guess = own.similarity(sketch(other), threshold_)) {
      candidates_.push_back({*guess, other});
    }
  }
  const auto count = static_cast<std::ptrdiff_t>(std::min(candidates_.size(), most));
  std::ranges::partial_sort(candidates_, candidates_.begin() + count, {},
                            [](const Candidate& c) { return std::pair(-c.similarity, c.row); });
}

double NearDuplicateFinder::exact_similarity(std::size_t row, std::size_t kept_row) {
  if (!own_count_) {
    read_distinct_shingles(row, own_set_);
    own_count_ = shingles_.size();
  }
  const Hashes& others = kept_shingles(kept_row);
  std::size_t shared = 0;
  for (const Hash shingle : others) shared += own_set_.contains(shingle);
  return static_cast<double>(shared) / static_cast<double>(*own_count_ + others.size() - shared);
}

// Puts them both in `set` and in `shingles_`.
void NearDuplicateFinder::read_distinct_shingles(std::size_t row, HashSet& set) {
  hash_shingles(rows_[row], ngram_, shingles_);
  set.reset(shingles_.size());
  std::size_t count = 0;
  for (const Hash shingle : shingles_) {
    shingles_[count] = shingle;
    count += set.insert(shingle);
  }
  shingles_.resize(count);
}

const Hashes& NearDuplicateFinder::kept_shingles(std::size_t row) {
  if (const auto found = cache_.find(row); found != cache_.end()) return found->second;
  if (cached_bytes_ > kCacheBytes) {
    cache_.clear();
    cached_bytes_ = 0;
  }
  read_distinct_shingles(row, other_set_);
  cached_bytes_ += sizeof(Hash) * shingles_.size() + kBytesPerCacheEntry;
  return cache_[row] = shingles_;
}

}  // namespace seqassets::text
