// Finding the pairs of fingerprints whose Tanimoto similarity reaches a threshold. It is exact.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace seqassets::bits {

// Fingerprints of `width` words each, end to end.
struct Fingerprints {
  std::span<const std::uint64_t> words;
  std::size_t width;

  std::size_t size() const { return words.size() / width; }
  std::span<const std::uint64_t> operator[](std::size_t row) const {
    return words.subspan(row * width, width);
  }
};

struct Pairs {
  std::vector<std::int64_t> queries, targets;
  std::vector<double> similarities;
};

// For each query, the targets that are at least as similar as its number in `least`; or with
// `only_best`, one of the most similar of those. A fingerprint with no bit set is in no pair.
Pairs similar_pairs(const Fingerprints& queries, const Fingerprints& targets,
                    std::span<const double> least, bool only_best);

}  // namespace seqassets::bits
