// Made-up fingerprints must give the pairs that comparing every bit of every pair gives.
#include <algorithm>
#include <bit>
#include <set>

#include "seeded.h"
#include "tanimoto.h"

namespace seqassets::bits {
namespace {

using fuzz::between, fuzz::one_in, fuzz::require;

// Each row is a copy of the last with a few bits changed, or else starts anew.
std::vector<std::uint64_t> made_up(std::size_t width) {
  std::vector<std::uint64_t> words, row(width);
  for (std::size_t rows = between(0, 30); rows; --rows) {
    if (one_in(8)) std::ranges::fill(row, 0);
    for (std::size_t flips = between(0, 6); flips; --flips) {
      row[between(0, width - 1)] ^= std::uint64_t{1} << between(0, 7) * 9;
    }
    words.insert(words.end(), row.begin(), row.end());
  }
  return words;
}

// It is -1 if either has no bit set.
double tanimoto(std::span<const std::uint64_t> one, std::span<const std::uint64_t> other) {
  int own = 0, theirs = 0, shared = 0;
  for (std::size_t n = 0; n < one.size(); ++n) {
    own += std::popcount(one[n]);
    theirs += std::popcount(other[n]);
    shared += std::popcount(one[n] & other[n]);
  }
  return own && theirs ? static_cast<double>(shared) / (own + theirs - shared) : -1;
}

void check_pairs() {
  const std::size_t width = between(1, 9);
  const auto own = made_up(width), others = one_in(2) ? own : made_up(width);
  const Fingerprints queries{own, width}, targets{others, width};
  const std::vector<double> least(queries.size(), static_cast<double>(between(0, 10)) / 10);
  const bool only_best = one_in(2);
  std::multiset<std::pair<std::size_t, double>> expected, found;
  for (std::size_t query = 0; query < queries.size(); ++query) {
    std::multiset<double> scores;
    for (std::size_t target = 0; target < targets.size(); ++target) {
      scores.insert(tanimoto(queries[query], targets[target]));
    }
    while (!scores.empty() &&
           (*scores.begin() < least[query] || (only_best && scores.size() > 1))) {
      scores.erase(scores.begin());
    }
    for (const double score : scores) expected.emplace(query, score);
  }
  const Pairs pairs = similar_pairs(queries, targets, least, only_best);
  for (std::size_t n = 0; n < pairs.queries.size(); ++n) {
    const auto query = static_cast<std::size_t>(pairs.queries[n]);
    const auto target = static_cast<std::size_t>(pairs.targets[n]);
    require(pairs.similarities[n] == tanimoto(queries[query], targets[target]), "a score is exact");
    found.emplace(query, pairs.similarities[n]);
  }
  require(found == expected, "pruning loses no pair");
}

}  // namespace
}  // namespace seqassets::bits

void seqassets::fuzz::run_case() { bits::check_pairs(); }
