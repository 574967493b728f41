#include "tanimoto.h"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>

namespace seqassets::bits {
namespace {

constexpr std::size_t kFoldedWords = 4;
constexpr std::int64_t kScale = 1 << 16;

// What rules out most pairs without a look at the whole fingerprints.
struct Summary {
  // The XOR of the fingerprint's pieces. Two of these differ in no more bits than the wholes do.
  std::array<std::uint64_t, kFoldedWords> folded{};
  std::int64_t count = 0;
  std::size_t row = 0;
};

[[gnu::always_inline]] inline Summary summarize(const Fingerprints& prints, std::size_t row) {
  Summary summary{.row = row};
  const auto words = prints[row];
  for (std::size_t n = 0; n < words.size(); ++n) {
    summary.folded[n % kFoldedWords] ^= words[n];
    summary.count += std::popcount(words[n]);
  }
  return summary;
}

// The largest share of their two counts, times `kScale`, in which such similar rows can differ.
std::int64_t differing_share(double similarity) {
  return static_cast<std::int64_t>(kScale * (1 - similarity) / (1 + similarity)) + 1;
}

[[gnu::always_inline]] inline Pairs search(const Fingerprints& queries, const Fingerprints& targets,
                                           std::span<const double> least, bool only_best) {
  std::vector<Summary> sorted;
  for (std::size_t row = 0; row < targets.size(); ++row) {
    if (const Summary summary = summarize(targets, row); summary.count) sorted.push_back(summary);
  }
  std::ranges::stable_sort(sorted, {}, &Summary::count);
  Pairs found;
  for (std::size_t query = 0; query < queries.size(); ++query) {
    const Summary own = summarize(queries, query);
    if (!own.count) continue;
    const auto words = queries[query];
    double wanted = least[query] > 0 ? std::min(least[query], 1.0) : 0;
    std::int64_t share = differing_share(wanted);
    // Two rows differ in at least as many bits as their counts do.
    const auto counts_allow = [&](const Summary& other) {
      return std::abs(own.count - other.count) * kScale <= (own.count + other.count) * share;
    };
    const auto begin = std::ranges::partition_point(sorted, [&](const Summary& other) {
      return other.count < own.count && !counts_allow(other);
    });
    const auto end = std::partition_point(begin, sorted.end(), counts_allow);
    const std::size_t place = found.queries.size();
    for (const Summary& other : std::span(begin, end)) {
      std::int64_t differing = 0;
#pragma GCC unroll 4
      for (std::size_t n = 0; n < kFoldedWords; ++n) {
        differing += std::popcount(own.folded[n] ^ other.folded[n]);
      }
      const std::int64_t total = own.count + other.count;
      if (differing * kScale > total * share) [[likely]]
        continue;
      const auto theirs = targets[other.row];
      std::int64_t shared = 0;
      for (std::size_t n = 0; n < words.size(); ++n) shared += std::popcount(words[n] & theirs[n]);
      const double similarity = static_cast<double>(shared) / static_cast<double>(total - shared);
      if (similarity < wanted) continue;
      if (!only_best || found.queries.size() == place) {
        found.queries.push_back(static_cast<std::int64_t>(query));
        found.targets.emplace_back();
        found.similarities.emplace_back();
      }
      found.targets.back() = static_cast<std::int64_t>(other.row);
      found.similarities.back() = similarity;
      if (only_best) share = differing_share(wanted = similarity);
    }
  }
  return found;
}

#ifdef __x86_64__
[[gnu::target("popcnt")]] Pairs search_popcnt(const Fingerprints& queries,
                                              const Fingerprints& targets,
                                              std::span<const double> least, bool only_best) {
  return search(queries, targets, least, only_best);
}
#endif

}  // namespace

Pairs similar_pairs(const Fingerprints& queries, const Fingerprints& targets,
                    std::span<const double> least, bool only_best) {
  if (!queries.width || queries.width != targets.width) {
    throw std::invalid_argument("the fingerprints must all have one width");
  }
  if (least.size() != queries.size()) throw std::invalid_argument("each query needs a threshold");
#ifdef __x86_64__
  if (__builtin_cpu_supports("popcnt")) return search_popcnt(queries, targets, least, only_best);
#endif
  return search(queries, targets, least, only_best);
}

}  // namespace seqassets::bits
