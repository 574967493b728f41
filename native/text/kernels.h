// The two inner loops of `near_dedupe`, built for each instruction set and chosen at run time.
// Every build gives the same results.
#pragma once

#include <array>
#include <span>

#include "hashing.h"

namespace seqassets::text {

constexpr std::size_t kMinHashes = 112;
using MinHashes = std::array<std::uint32_t, kMinHashes>;

// MinHash number n of a row is the least product of this and the top half of a shingle's hash.
constexpr MinHashes kMultipliers = [] {
  MinHashes odd{};
  for (std::size_t n = 0; n < kMinHashes; ++n)
    odd[n] = static_cast<std::uint32_t>(extend(0, n)) | 1;
  return odd;
}();

struct BitCounts {
  std::size_t in_one = 0, in_either = 0;
};

struct Kernels {
  MinHashes (*min_hashes)(std::span<const Hash> shingles);
  // Compares two bitmaps whose sizes are powers of two, from 8 bytes up. The longer is first
  // folded to the size of the shorter.
  BitCounts (*compare_bitmaps)(std::string_view shorter, std::string_view longer);
};

// Those that this processor can run, the fastest first.
std::span<const Kernels> usable_kernels();

}  // namespace seqassets::text
