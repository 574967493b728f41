#include "kernels.h"

namespace seqassets::text {
namespace {

// So many vectors of minima stay in registers while the shingles pass.
constexpr std::size_t kVectors = 7;

template <std::size_t Lanes>
[[gnu::always_inline]] inline MinHashes min_hashes(std::span<const Hash> shingles) {
  typedef std::uint32_t Vector [[gnu::vector_size(4 * Lanes)]];
  static_assert(kMinHashes % (kVectors * Lanes) == 0);
  MinHashes found;
  for (std::size_t first = 0; first < kMinHashes; first += kVectors * Lanes) {
    Vector multipliers[kVectors], least[kVectors];
    std::memcpy(multipliers, &kMultipliers[first], sizeof multipliers);
    std::memset(least, 0xff, sizeof least);
    for (const Hash shingle : shingles) {
#pragma GCC unroll 7
      for (std::size_t n = 0; n < kVectors; ++n) {
        const Vector product = multipliers[n] * static_cast<std::uint32_t>(shingle >> 32);
        const Vector known = least[n];
        least[n] = product < known ? product : known;
      }
    }
    std::memcpy(&found[first], least, sizeof least);
  }
  return found;
}

[[gnu::always_inline]] inline BitCounts compare_bitmaps(std::string_view shorter,
                                                        std::string_view longer) {
  BitCounts counts;
  for (std::size_t at = 0; at < shorter.size(); at += 8) {
    std::uint64_t own, folded = 0, piece;
    std::memcpy(&own, shorter.data() + at, 8);
    for (std::size_t from = at; from < longer.size(); from += shorter.size()) {
      std::memcpy(&piece, longer.data() + from, 8);
      folded |= piece;
    }
    counts.in_one += static_cast<std::size_t>(__builtin_popcountll(own ^ folded));
    counts.in_either += static_cast<std::size_t>(__builtin_popcountll(own | folded));
  }
  return counts;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] MinHashes min_hashes_avx512(std::span<const Hash> shingles) {
  return min_hashes<16>(shingles);
}

[[gnu::target("avx2")]] MinHashes min_hashes_avx2(std::span<const Hash> shingles) {
  return min_hashes<8>(shingles);
}

// Every processor with AVX2 has this instruction.
[[gnu::target("popcnt")]] BitCounts compare_bitmaps_popcnt(std::string_view shorter,
                                                           std::string_view longer) {
  return compare_bitmaps(shorter, longer);
}
#endif

}  // namespace

std::span<const Kernels> usable_kernels() {
  static const std::vector<Kernels> usable = [] {
    std::vector<Kernels> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
      found.push_back({min_hashes_avx512, compare_bitmaps_popcnt});
    if (__builtin_cpu_supports("avx2")) found.push_back({min_hashes_avx2, compare_bitmaps_popcnt});
#endif
    found.push_back({min_hashes<4>, compare_bitmaps});
    return found;
  }();
  return usable;
}

}  // namespace seqassets::text
